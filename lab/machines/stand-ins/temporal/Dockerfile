ARG BASE
FROM ${BASE}
COPY bin /usr/local/bin
COPY cli /usr/local/bin/temporal
COPY schema /etc/temporal/schema
ENV USER=temporal
WORKDIR /etc/temporal
ENTRYPOINT ["sh", "-c", "TEMPORAL_BROADCAST_ADDRESS=$(hostname -i) exec temporal-server start"]
