# Kafka, a worker, an evolving stream and the live page, at http://localhost:8780:
#   docker compose -f docker/compose.yaml up --build
# Kafka is on 127.0.0.1:9092, so `shoal watch` works from the host.
name: shoal

x-shoal: &shoal
  build:
    context: ..
    dockerfile: docker/Dockerfile
  environment:
    SHOAL_BROKERS: kafka:19092
    SHOAL_INPUT: shoal-demo.input  # where `shoal demo` puts its stream
    SHOAL_WINDOW: "1200"
    SHOAL_SNAPSHOT_TICK: 1s
  cap_drop: [ALL]

x-after-topics: &after-topics
  <<: *shoal
  restart: on-failure
  depends_on:
    topics:
      condition: service_completed_successfully

services:
  kafka:
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: HOST://:9092,CONTROLLER://:9093,INSIDE://:19092
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTROLLER:PLAINTEXT,INSIDE:PLAINTEXT
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      # Kafka's defaults need three brokers, and no transaction would start on one.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"

  topics:
    <<: *shoal
    command: [topics, apply, --partitions, "1", --set, connect_timeout=2m]
    depends_on: [kafka]

  worker:
    <<: *after-topics
    command: [run]
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/ready')"]
      interval: 10s
      start_period: 60s

  feed:
    <<: *after-topics
    command: [demo, --feed-only, --rate, "300"]

  page:
    <<: *after-topics
    command: [ui, --host, 0.0.0.0]
    ports: ["127.0.0.1:8780:8780"]
