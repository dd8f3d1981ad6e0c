#!/usr/bin/env bash
# A single-node Apache Kafka on loopback, for the tests that need a real broker.
#
#   eval "$(tests/services/kafka.sh start DIR)"    prints the variables that the tests read
#   tests/services/kafka.sh restart DIR            kills it, and starts it with the data it had
#   tests/services/kafka.sh stop DIR
#
# Needs java 17 or later, mvn and openssl. DIR keeps the jars between runs; each start has no data.
# Listens on KAFKA_PORT (default 19092) and the next three ports.
set -euo pipefail

readonly version=4.4.0
readonly port=${KAFKA_PORT:-19092}
readonly sasl_port=$((port + 1)) tls_port=$((port + 2)) controller_port=$((port + 3))
readonly user=shipper password=test-password

fetch() {
    [[ -e $dir/jars-$version/complete ]] && return
    cat > "$dir/pom.xml" <<POM
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>local</groupId><artifactId>broker</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>$version</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
POM
    mvn --batch-mode --quiet --file "$dir/pom.xml" dependency:copy-dependencies \
        -DoutputDirectory="$dir/jars-$version" >&2
    touch "$dir/jars-$version/complete"
}

# The one certificate is the broker's, the client's and their authority.
make_certificate() {
    openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=kafka-test \
        -addext subjectAltName=IP:127.0.0.1 -keyout "$dir/tls.key" -out "$dir/tls.crt" 2> "$dir/openssl.log"
    cat "$dir/tls.key" "$dir/tls.crt" > "$dir/keystore.pem"
}

configure() {
    local listeners=PLAINTEXT://127.0.0.1:$port,SASL_PLAINTEXT://127.0.0.1:$sasl_port,SSL://127.0.0.1:$tls_port
    local modules=org.apache.kafka.common.security
    cat > "$dir/server.properties" <<PROPERTIES
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:$controller_port
controller.listener.names=CONTROLLER
listeners=$listeners,CONTROLLER://127.0.0.1:$controller_port
advertised.listeners=$listeners
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,SSL:SSL
log.dirs=$dir/data
log.cleaner.dedupe.buffer.size=4194304
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
group.initial.rebalance.delay.ms=0
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512
listener.name.sasl_plaintext.plain.sasl.jaas.config=$modules.plain.PlainLoginModule required user_$user="$password";
listener.name.sasl_plaintext.scram-sha-512.sasl.jaas.config=$modules.scram.ScramLoginModule required;
ssl.keystore.type=PEM
ssl.keystore.location=$dir/keystore.pem
ssl.truststore.type=PEM
ssl.truststore.location=$dir/tls.crt
ssl.client.auth=required
PROPERTIES
}

start() {
    stop
    fetch
    make_certificate
    configure
    rm -rf "$dir/data"
    "${java[@]}" kafka.tools.StorageTool format --config "$dir/server.properties" \
        --cluster-id ZXRjZHNoaXAtdGVzdGluZw \
        --add-scram "SCRAM-SHA-512=[name=$user,password=$password]" > "$dir/kafka.log" 2>&1 || give_up
    launch
    printf 'export %s=%q\n' \
        KAFKA_DIR "$dir" KAFKA_BOOTSTRAP "127.0.0.1:$port" \
        KAFKA_SASL_BOOTSTRAP "127.0.0.1:$sasl_port" KAFKA_USER "$user" KAFKA_PASSWORD "$password" \
        KAFKA_TLS_BOOTSTRAP "127.0.0.1:$tls_port" KAFKA_TLS_CRT "$dir/tls.crt" KAFKA_TLS_KEY "$dir/tls.key"
}

launch() {
    : > "$dir/kafka.log"
    "${java[@]}" kafka.Kafka "$dir/server.properties" < /dev/null >> "$dir/kafka.log" 2>&1 &
    echo $! > "$dir/pid"
    local deadline=$((SECONDS + 120))
    until grep -q 'Kafka Server started' "$dir/kafka.log"; do
        if ! running || ((SECONDS > deadline)); then give_up; fi
        sleep 0.2
    done
}

give_up() {
    echo "Kafka did not start; the end of $dir/kafka.log:" >&2
    tail -n 30 "$dir/kafka.log" >&2
    stop
    exit 1
}

# The arguments are checked because a stale pid may now be another process's.
running() {
    [[ -e $dir/pid && $(ps -ww -o args= -p "$(< "$dir/pid")") == *"$dir/"* ]]
}

# The broker need not shut down in order: its data is thrown away, or is there to show that it survives.
stop() {
    if running; then kill -KILL "$(< "$dir/pid")"; fi
    while running; do sleep 0.1; done
    rm -f "$dir/pid"
}

if [[ $# -ne 2 || ! $1 =~ ^(start|restart|stop)$ ]]; then
    echo "usage: $0 start|restart|stop DIR" >&2
    exit 2
fi
mkdir -p "$2"
dir=$(cd "$2" && pwd)
java=(java -Xmx512m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -cp "$dir/jars-$version/*")
case $1 in
    start) start ;;
    restart) stop; launch ;;
    stop) stop ;;
esac
