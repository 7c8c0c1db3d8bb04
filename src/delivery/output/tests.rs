use std::fs;
use std::os::unix::fs::{PermissionsExt, lchown, symlink};

use nix::unistd::{getegid, geteuid};

use super::*;
use crate::config::Format;
use crate::delivery::test_servers::{material, program};
use crate::model::{KeyType, Problem, Secret};
use crate::pki::Chain;
use crate::pki::tests::sh;

fn output(path: PathBuf, format: Format) -> Output {
    let (owner, group, password) = (None, None, None);
    Output {
        alias: None,
        include_root: false,
        path,
        format,
        owner,
        group,
        mode: 0o640,
        password,
        adopt: false,
        delete_on_retire: false,
        in_place: false,
    }
}

fn write(output: &Output, bytes: &[u8]) -> Result<(), Problem> {
    stage(output, bytes)?.commit()
}

fn listing(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().display().to_string())
        .collect();
    names.sort();
    names
}

#[test]
fn openssl_reads_each_plain_format() {
    let folder = tempfile::tempdir().unwrap();
    let material = material(&["example.org"], KeyType::EcdsaP256);
    use Format::*;
    for format in [Cert, Chain, Fullchain, Key, Combined, Ca, Der] {
        let output = output(folder.path().join(format!("{format:?}")), format);
        write(&output, &render(&output, &material).unwrap()).unwrap();
    }
    sh(
        folder.path(),
        r#"
        openssl verify -x509_strict -CAfile Ca -untrusted Chain Cert
        openssl x509 -inform DER -in Der | cmp - Cert
        cat Cert Chain | cmp - Fullchain
        cat Key Fullchain | cmp - Combined
        test "$(openssl pkey -in Key -pubout)" = "$(openssl x509 -in Cert -noout -pubkey)""#,
    );
    let error = render(
        &output("/ca.pem".into(), Ca),
        &Material {
            trust: None,
            ..material
        },
    )
    .unwrap_err();
    assert!(
        error.to_string().contains("/ca.pem") && error.to_string().contains("root_file"),
        "{error}"
    );
}

#[test]
fn pkcs12_opens_in_keytool_and_openssl() {
    let folder = tempfile::tempdir().unwrap();
    // A chain as public CAs send it: the intermediate, and no root.
    sh(
        folder.path(),
        "
        echo 'pass word' > password
        new='openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256'
        $new -subj /CN=Top -keyout top.key -out top.pem
        $new -subj /CN=Sub -CA top.pem -CAkey top.key -keyout sub.key -out sub.pem
        $new -subj /CN=Leaf -CA sub.pem -CAkey sub.key -keyout leaf.key -out leaf.pem",
    );
    let rootless = Material {
        key: crate::pki::Key::from_pem(sh(folder.path(), "cat leaf.key").as_bytes()).unwrap(),
        chain: Chain::from_pem(sh(folder.path(), "cat leaf.pem sub.pem").as_bytes()).unwrap(),
        trust: None,
        alias: "web".into(),
    };
    let local = material(&["example.org"], KeyType::Rsa2048);
    for (format, material, cipher) in [
        (Format::Pkcs12, rootless, "AES-256-CBC"),
        (Format::Pkcs12Legacy, local, "TripleDES"),
    ] {
        let password = Some(Secret::File(folder.path().join("password")));
        let output = Output {
            password,
            ..output(folder.path().join("web.p12"), format)
        };
        write(&output, &render(&output, &material).unwrap()).unwrap();
        let text = sh(
            folder.path(),
            "openssl pkcs12 -in web.p12 -passin file:password -nodes -info 2>&1",
        );
        assert!(
            text.contains(cipher)
                && !text.contains("RC2")
                && text.contains(&material.chain.chain_pem()),
            "{text}"
        );
        assert!(
            material
                .chain
                .leaf()
                .matches(&crate::pki::Key::from_pem(text.as_bytes()).unwrap())
        );
        // Only with the key decrypted can keytool sign a request.
        let java = sh(
            folder.path(),
            "for action in '-list -v' -certreq; do
            keytool -J-Duser.language=en $action -alias web -keystore web.p12 -storepass:file password; done",
        );
        assert!(
            java.contains("chain length: 2") && java.contains("CERTIFICATE REQUEST"),
            "{java}"
        );
    }
}

#[test]
fn an_output_appears_only_when_committed() {
    let folder = tempfile::tempdir().unwrap();
    let (outer, inner) = (folder.path().join("a"), folder.path().join("a/b"));
    let (owner, group) = if geteuid().is_root() {
        (4242, 4343)
    } else {
        (geteuid().as_raw(), getegid().as_raw())
    };
    let path = inner.join("k".repeat(255));
    let output = Output {
        owner: Some(owner.to_string()),
        group: Some(group.to_string()),
        ..output(path.clone(), Format::Key)
    };
    assert_eq!(missing_folders(&path), [outer.clone(), inner.clone()]);
    assert_eq!(inspect(&output), Ok(Found::Nothing));

    let staged = stage(&output, b"one").unwrap();
    assert!(!path.exists());
    staged.commit().unwrap();
    drop(stage(&output, b"two").unwrap());
    assert_eq!(listing(&inner).len(), 1);
    let found = fs::metadata(&path).unwrap();
    assert_eq!(
        (found.uid(), found.gid(), found.mode() & 0o7777),
        (owner, group, 0o640)
    );
    assert_eq!(
        inspect(&output),
        Ok(Found::File {
            digest: Fingerprint::of("one"),
            access_ok: true
        })
    );
    fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
    assert_eq!(
        inspect(&output),
        Ok(Found::File {
            digest: Fingerprint::of("one"),
            access_ok: false
        })
    );

    fs::write(temporary_beside(&path), "left by a crash").unwrap();
    assert_eq!(delete_folder(&inner), Ok(false));
    assert_eq!([delete(&path), delete(&path)], [Ok(()), Ok(())]);
    assert_eq!(
        [delete_folder(&inner), delete_folder(&outer)],
        [Ok(true), Ok(true)]
    );
    assert_eq!(delete(&path), Ok(()));
}

#[test]
fn a_symlink_at_the_path_or_the_temporary_name_is_never_followed() {
    let folder = tempfile::tempdir().unwrap();
    let (other, output) = (
        folder.path().join("other"),
        output(folder.path().join("web.pem"), Format::Key),
    );
    fs::write(&other, "not ours").unwrap();
    symlink(&other, &output.path).unwrap();
    symlink(&other, temporary_beside(&output.path)).unwrap();
    assert_eq!(inspect(&output), Ok(Found::Other("a symlink".into())));
    assert!(
        read(&output.path)
            .unwrap_err()
            .to_string()
            .contains("a symlink")
    );
    assert!(
        write(
            &Output {
                in_place: true,
                ..output.clone()
            },
            b"key"
        )
        .unwrap_err()
        .to_string()
        .contains("a symlink")
    );
    write(&output, b"key").unwrap();
    assert_eq!(
        (read(&output.path).unwrap(), fs::read(&other).unwrap()),
        (b"key".into(), b"not ours".into())
    );
    assert_eq!(listing(folder.path()), ["other", "web.pem"]);
}

#[test]
fn a_link_to_the_folder_is_followed_only_if_it_is_ours() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    fs::create_dir(at("real")).unwrap();
    for (target, link) in [
        (at("relative"), "absolute"),
        ("real/../real".into(), "relative"),
        ("loop".into(), "loop"),
        ("gone".into(), "dangling"),
    ] {
        symlink(target, at(link)).unwrap();
    }
    let through = |link: &str| output(at(link).join("web.pem"), Format::Key);
    write(&through("absolute"), b"key").unwrap();
    assert!(
        write(&through("loop"), b"key")
            .unwrap_err()
            .to_string()
            .contains("symbolic links")
    );
    assert!(write(&through("dangling"), b"key").is_err() && !at("gone").exists());
    // Only root can make a link that belongs to somebody else.
    if lchown(at("relative"), Some(4242), None).is_ok() {
        let output = through("absolute");
        for error in [
            write(&output, b"new").err(),
            delete(&output.path).err(),
            inspect(&output).err(),
        ] {
            assert!(error.unwrap().to_string().contains("belongs to user 4242"));
        }
    }
    assert_eq!(fs::read(at("real/web.pem")).unwrap(), b"key");
}

#[test]
fn in_place_keeps_the_inode() {
    let folder = tempfile::tempdir().unwrap();
    let output = Output {
        in_place: true,
        mode: 0o400,
        ..output(folder.path().join("web.pem"), Format::Key)
    };
    write(&output, b"the longer one").unwrap();
    let mut held = fs::File::open(&output.path).unwrap();
    write(&output, b"short").unwrap();
    assert_eq!(io::read_to_string(&mut held).unwrap(), "short");
    assert_eq!(
        inspect(&output),
        Ok(Found::File {
            digest: Fingerprint::of("short"),
            access_ok: true
        })
    );
    fs::hard_link(&output.path, folder.path().join("other")).unwrap();
    assert!(
        write(&output, b"key")
            .unwrap_err()
            .to_string()
            .contains("hard links")
    );
}

#[test]
fn a_folder_or_pipe_at_the_path_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    sh(folder.path(), "mkdir folder; mkfifo pipe");
    for name in ["folder", "pipe"] {
        let output = output(folder.path().join(name), Format::Key);
        assert!(matches!(inspect(&output), Ok(Found::Other(what)) if what.contains(name)));
        assert!(
            write(&output, b"key")
                .unwrap_err()
                .to_string()
                .contains("move it away")
        );
    }
}

#[test]
fn haproxy_does_not_load_a_temporary_file() {
    let folder = tempfile::tempdir().unwrap();
    let output = output(folder.path().join("crt/web.pem"), Format::Combined);
    write(
        &output,
        &render(&output, &material(&["example.org"], KeyType::EcdsaP256)).unwrap(),
    )
    .unwrap();
    let config = "frontend test\n timeout client 1s\n bind unix@socket ssl crt crt/\n";
    fs::write(folder.path().join("haproxy.cfg"), config).unwrap();
    let check = format!("{} -c -f haproxy.cfg", program("haproxy").display());

    // As on a file system that has no unnamed files.
    let staged = Staged::beside(
        Place::find(&output.path).unwrap(),
        Ownership::of(&output).unwrap(),
        b"half",
        false,
    );
    let temporary = temporary_beside(&output.path);
    assert!(temporary.exists());
    sh(folder.path(), &check);
    drop(staged);
    assert_eq!(listing(&folder.path().join("crt")), ["web.pem"]);

    // The ending alone is enough, as it must be for releases that load hidden files.
    let visible = temporary
        .file_name()
        .unwrap()
        .to_str()
        .unwrap()
        .trim_start_matches('.');
    sh(
        folder.path(),
        &format!("echo half > crt/{visible}; {check}; echo half > crt/other.tmp; ! {check}"),
    );
}
