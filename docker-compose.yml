services:
  serve:
    build: {context: ., target: serve}
    image: invase-service:0.2.0
    command: [serve, /models]
    ports: ["127.0.0.1:${PORT:-8000}:8000"]
    environment:
      INVASE_API_KEY: ${INVASE_API_KEY:-}
    volumes: ["./models:/models:ro"]
    read_only: true
    tmpfs: [/tmp]
    stop_grace_period: 30s
    restart: unless-stopped

  # docker compose run train data.csv --target label --out models/NAME
  train:
    build:
      context: .
      target: train
      # The index with torch's CPU build. See docs/how-to/deploy.md.
      args:
        TORCH_INDEX: ${TORCH_INDEX:-}
    image: invase-service-train:0.2.0
    profiles: [train]
    # Set TRAIN_USER to "$(id -u):$(id -g)" if this folder has another owner.
    user: ${TRAIN_USER:-1000:1000}
    volumes: [".:/project:ro", "./models:/project/models"]
