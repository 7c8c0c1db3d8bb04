---
galaxy_info:
  role_name: certkeeper
  namespace: certkeeper
  author: The certkeeper contributors
  description: Installs certkeeper, declares certificates and waits for them
  license: MIT
  min_ansible_version: "2.14"
