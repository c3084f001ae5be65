import http.client


def ready(port):
    """What a replica's /readyz says, or `None` if it does not answer."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request("GET", "/readyz")
        return connection.getresponse().status == 200
    except OSError:
        return None
    finally:
        connection.close()
