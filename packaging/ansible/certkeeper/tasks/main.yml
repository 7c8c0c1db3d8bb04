---
- name: Find the service manager
  ansible.builtin.stat:
    path: /run/systemd/system
  register: certkeeper_systemd

- name: Install the package
  ansible.builtin.include_tasks: install.yml
  when: certkeeper_package | length > 0

- name: Write the main config
  ansible.builtin.copy:
    content: "{{ certkeeper_config }}"
    dest: /etc/certkeeper/config.toml
    mode: "0644"
    validate: certkeeper check --candidate %s --as /etc/certkeeper/config.toml
  when: certkeeper_config | length > 0
  notify: [Restart certkeeper, Renew without systemd]

- name: Write conf.d
  ansible.builtin.copy:
    content: "{{ item.value }}"
    dest: /etc/certkeeper/conf.d/{{ item.key }}.toml
    mode: "0644"
    validate: certkeeper check --candidate %s --as /etc/certkeeper/conf.d/{{ item.key | quote }}.toml
  loop: "{{ certkeeper_conf_d | dict2items }}"
  loop_control:
    label: "{{ item.key }}"
  notify: [Reload certkeeper, Renew without systemd]

- name: Start the daemon
  ansible.builtin.systemd:
    name: certkeeper.service
    enabled: true
    state: started
  when: certkeeper_systemd.stat.exists and not ansible_check_mode

- name: Apply the config
  ansible.builtin.meta: flush_handlers

- name: Wait for the certificates
  ansible.builtin.include_tasks: wait.yml
  when: certkeeper_wait | bool and not ansible_check_mode
