# Gives the trainer every GPU: docker compose -f docker-compose.yml -f docker-compose.gpu.yml up
services:
  trainer:
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }
