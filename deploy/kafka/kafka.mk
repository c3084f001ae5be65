# A real Apache Kafka without Docker. Included by the Makefile.
.PHONY: kafka-jars kafka kafka-stop demo-kafka faults

kafka-jars: ## Get Java, Maven and Kafka's jars
	@$(SYSTEM_PYTHON) deploy/kafka/broker.py jars

kafka: $(READY) ## Start a broker on 127.0.0.1:9092
	@$(PYTHON) deploy/kafka/broker.py start

kafka-stop: $(READY) ## Stop that broker
	@$(PYTHON) deploy/kafka/broker.py stop

demo-kafka: kafka ## Feed readings to the service, and show its summaries arriving
	@$(PYTHON) deploy/kafka/demo.py

faults: kernels test-programs ## Run the seeded simulation, and every fault test on Kafka 3.9 and 4 and on PostgreSQL
	$(PYTHON) -m pytest -m faults -n 3 $(SHARED)
