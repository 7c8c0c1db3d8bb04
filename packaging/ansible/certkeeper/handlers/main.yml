---
# Some settings of the main config are read only at the start.
- name: Restart certkeeper
  ansible.builtin.systemd:
    name: certkeeper.service
    state: restarted
  when: certkeeper_systemd.stat.exists and not ansible_check_mode

- name: Reload certkeeper
  ansible.builtin.systemd:
    name: certkeeper.service
    state: reloaded
  when: certkeeper_systemd.stat.exists and not ansible_check_mode

# This works whether cron or another supervisor runs certkeeper.
- name: Renew without systemd
  ansible.builtin.command: certkeeper renew
  changed_when: true
  when: not certkeeper_systemd.stat.exists
