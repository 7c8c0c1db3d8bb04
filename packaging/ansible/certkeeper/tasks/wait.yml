---
- name: List the certificates
  ansible.builtin.command: certkeeper status --json
  register: certkeeper_status
  changed_when: false
  # 1 only says that the host is not healthy yet.
  failed_when: certkeeper_status.rc not in [0, 1]

- name: Wait until each declared certificate is on disk
  vars:
    certkeeper_names: >-
      {{ (certkeeper_status.stdout | from_json).certificates
         | rejectattr("state", "in", ["retired", "paused", "waiting"]) | map(attribute="name") | list }}
  ansible.builtin.command:
    argv: "{{ ['certkeeper', 'wait', '--current', '--timeout', certkeeper_wait_timeout] + certkeeper_names }}"
  changed_when: false
  when: certkeeper_names | length > 0
