---
- name: Install the package file
  vars:
    certkeeper_copy: /var/cache/certkeeper-package{{ certkeeper_package | splitext | last }}
  block:
    - name: Check the kind of package
      ansible.builtin.assert:
        that: certkeeper_package is search("[.](deb|rpm)$")
        fail_msg: certkeeper_package must be the path of a .deb or an .rpm
        quiet: true

    # The copy stays, so that a second run has nothing to do.
    - name: Copy the package
      ansible.builtin.copy:
        src: "{{ certkeeper_package }}"
        dest: "{{ certkeeper_copy }}"
        mode: "0644"
      register: certkeeper_copied

    - name: Install the .deb
      ansible.builtin.apt:
        deb: "{{ certkeeper_copy }}"
      when:
        - certkeeper_package.endswith(".deb")
        - not (ansible_check_mode and certkeeper_copied is changed)

    - name: Install the RPM
      ansible.builtin.dnf:
        name: "{{ certkeeper_copy }}"
        state: present
        # packaging/build does not sign it.
        disable_gpg_check: true
      when:
        - certkeeper_package.endswith(".rpm")
        - not (ansible_check_mode and certkeeper_copied is changed)
