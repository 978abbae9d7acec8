# Three replicas on three etcd members. From this folder: LIVELIST_TOKEN=a-secret docker compose up
name: livelist

x-member: &member
  build: { context: .., dockerfile: deploy/Dockerfile, target: etcd }
  restart: unless-stopped
  # etcd has no login here, so only the replicas may reach it.
  networks: [store]

x-member-settings: &member-settings
  ETCD_INITIAL_CLUSTER: etcd1=http://etcd1:2380,etcd2=http://etcd2:2380,etcd3=http://etcd3:2380
  ETCD_LISTEN_CLIENT_URLS: http://0.0.0.0:2379
  ETCD_LISTEN_PEER_URLS: http://0.0.0.0:2380

x-replica: &replica
  build: { context: .., dockerfile: deploy/Dockerfile, target: livelist }
  restart: unless-stopped
  depends_on: [etcd1, etcd2, etcd3]
  networks: [default, store]
  ulimits: { nofile: 131072 }
  environment:
    LIVELIST_ETCD: etcd1:2379,etcd2:2379,etcd3:2379
    LIVELIST_TOKEN: ${LIVELIST_TOKEN:?set it to a secret}

services:
  etcd1:
    <<: *member
    volumes: ["etcd1:/data"]
    environment:
      <<: *member-settings
      ETCD_NAME: etcd1
      ETCD_ADVERTISE_CLIENT_URLS: http://etcd1:2379
      ETCD_INITIAL_ADVERTISE_PEER_URLS: http://etcd1:2380
  etcd2:
    <<: *member
    volumes: ["etcd2:/data"]
    environment:
      <<: *member-settings
      ETCD_NAME: etcd2
      ETCD_ADVERTISE_CLIENT_URLS: http://etcd2:2379
      ETCD_INITIAL_ADVERTISE_PEER_URLS: http://etcd2:2380
  etcd3:
    <<: *member
    volumes: ["etcd3:/data"]
    environment:
      <<: *member-settings
      ETCD_NAME: etcd3
      ETCD_ADVERTISE_CLIENT_URLS: http://etcd3:2379
      ETCD_INITIAL_ADVERTISE_PEER_URLS: http://etcd3:2380
  livelist1:
    <<: *replica
    command: [serve, --replica-name, livelist1]
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:50080:50080"]
  livelist2:
    <<: *replica
    command: [serve, --replica-name, livelist2]
    ports: ["127.0.0.1:50052:50051"]
  livelist3:
    <<: *replica
    command: [serve, --replica-name, livelist3]
    ports: ["127.0.0.1:50053:50051"]

networks:
  store: { internal: true }

volumes: { etcd1: {}, etcd2: {}, etcd3: {} }
