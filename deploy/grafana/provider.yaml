apiVersion: 1
providers:
  - name: streamkit
    type: file
    options: {path: /etc/grafana/dashboards}
