---
# docs/ansible.md describes these.
certkeeper_package: ""
certkeeper_config: ""
certkeeper_conf_d: {}
certkeeper_wait: true
certkeeper_wait_timeout: 10m
