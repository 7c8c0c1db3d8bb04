# certkeeper beside nginx. Put your names into certkeeper/config.toml, then: docker compose up -d
services:
  certkeeper:
    image: localhost/certkeeper
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    tmpfs: [/tmp]
    volumes:
      - ./certkeeper:/etc/certkeeper:ro,z
      - state:/var/lib/certkeeper
      - certs:/var/lib/certkeeper/certs
      - shared:/srv/certkeeper

  nginx:
    image: docker.io/library/nginx:stable
    restart: unless-stopped
    depends_on: [certkeeper]
    ports: ["80:80", "443:443"]
    volumes:
      - ./nginx:/etc/nginx/conf.d:ro,z
      # Not the whole state, which holds the account's key.
      - certs:/certs:ro
      - shared:/srv/certkeeper
    # certkeeper asks for a reload with a file, so it needs no access to the container engine.
    command:
      - sh
      - -c
      - |
        until [ -e /certs/web/fullchain.pem ]; do sleep 1; done
        while sleep 1; do rm /srv/certkeeper/reload 2>/dev/null && nginx -s reload; done &
        exec nginx -g 'daemon off;'

volumes:
  state:
  certs:
  shared:
