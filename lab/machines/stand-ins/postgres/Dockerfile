ARG BASE
FROM ${BASE}
ARG PREFIX
USER root
# A conda package works only at the path where it was installed.
COPY prefix ${PREFIX}
COPY entrypoint /entrypoint
RUN echo 'postgres:x:999:999::/tmp:/bin/sh' >>/etc/passwd && chmod a+x /root \
 && install -d -o 999 -m 700 /var/lib/postgresql/data
ENV PATH=${PREFIX}/bin:/usr/bin:/bin PGDATA=/var/lib/postgresql/data
USER postgres
ENTRYPOINT ["/entrypoint"]
STOPSIGNAL SIGINT
