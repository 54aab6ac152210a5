//! The page's edits, without a browser.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Cursor, Read};

use anyhow::Result;
use bulkhead_settings::Authorities;
use bulkhead_site::{MAX_FILE_BYTES, OffsetDateTime, layout};

use crate::clients::{Issued, MAX_ISSUED_AT_ONCE};
use crate::draft::Draft;
use crate::edit::Consent::{self, Given, NotAsked};
use crate::edit::Outcome;
use crate::folder::Folder;
use crate::server::{Part, Server};
use crate::{archive, authorities, network, portable, review};

fn now() -> OffsetDateTime {
    OffsetDateTime::now_utc()
}

fn new_site() -> Draft {
    Draft::with_new_authority(now()).unwrap()
}

fn with_settings(settings: &str) -> Draft {
    let mut draft = new_site();
    draft.write(layout::SETTINGS, settings);
    draft
}

/// A site for these hosts, as the page has it after opening its folder.
fn opened(hosts: &str) -> Draft {
    let mut made = new_site();
    made.type_hosts(hosts);
    Draft { folder: made.folder, ..Draft::default() }
}

impl Draft {
    fn write(&mut self, path: &str, content: impl Into<Vec<u8>>) {
        self.folder.put(path, content.into()).unwrap();
    }

    fn file(&self, path: &str) -> Vec<u8> {
        self.folder.files[path].clone()
    }

    fn type_hosts(&mut self, text: &str) {
        self.server.name_hosts(&mut self.folder, text, now());
    }

    fn hosts(&self) -> Vec<String> {
        Server::certificate(&self.folder).unwrap().hosts()
    }

    fn adopt(&mut self, part: Part, content: Vec<u8>, consent: Consent) -> Result<Outcome> {
        self.server.adopt(&mut self.folder, part, ("given", content), consent)
    }

    fn trust(&mut self, content: &[u8]) -> Result<Outcome> {
        authorities::add(&mut self.folder, "given", content, now())
    }

    fn issue(&mut self, list: &str) -> Result<Issued> {
        self.clients.issue(&mut self.folder, list, now())
    }

    fn set(&mut self, key: &str, value: &str) {
        network::set(&mut self.folder, key, value).unwrap();
    }

    /// The fields that have a fault. One without a field counts as "".
    fn faulty_fields(&self) -> Vec<&'static str> {
        let faults = review::of(self, now()).findings.into_iter().filter(|it| it.is_fault);
        faults.map(|it| it.field.unwrap_or_default()).collect()
    }

    fn warnings(&self) -> String {
        let warnings = review::of(self, now()).findings.into_iter().filter(|it| !it.is_fault);
        warnings.map(|it| it.text + "\n").collect()
    }

    /// It must ask, with these words, and change nothing until it has consent.
    #[track_caller]
    fn asks(&mut self, words: &str, edit: impl Fn(&mut Self, Consent) -> Result<Outcome>) {
        let before = self.folder.files.clone();
        let outcome = edit(self, NotAsked).unwrap();
        assert!(matches!(&outcome, Outcome::Question(it) if it.contains(words)), "{outcome:?}");
        assert!(self.folder.files == before);
        assert!(matches!(edit(self, Given), Ok(Outcome::Done(_))));
        assert!(self.folder.files != before);
    }
}

#[test]
fn an_edit_that_fails_says_why_and_changes_nothing() {
    let mut draft = new_site();
    let before = draft.folder.files.clone();
    let many = String::from_iter((0..=MAX_ISSUED_AT_ONCE).map(|it| format!("d{it}\n")));
    let (certificate, key) = (draft.file("server.crt"), draft.file("server.key"));
    for (outcome, cause) in [
        (draft.issue(" \n").map(drop), "Type a name"),
        (draft.issue("good\nbad/name").map(drop), "Line 2"),
        (draft.issue("good\noperator").map(drop), "already exists for operator"),
        (draft.issue(&many).map(drop), "1000 at a time"),
        (draft.adopt(Part::Certificate, vec![1; 9], Given).map(drop), "given: holds no"),
        (draft.adopt(Part::Certificate, key.clone(), Given).map(drop), "no certificate"),
        (draft.adopt(Part::Key, vec![1; 9], Given).map(drop), "given: holds no"),
        (draft.adopt(Part::Key, certificate.clone(), Given).map(drop), "no private key"),
        (draft.adopt(Part::Key, vec![1; MAX_FILE_BYTES + 1], Given).map(drop), "over 16 MiB"),
        (draft.trust(&[1; 9]).map(drop), "given: holds no"),
        (draft.trust(&certificate).map(drop), "is no certificate authority"),
        (authorities::remove(&mut draft.folder, 0, Given).map(drop), "the site's own"),
        (draft.folder.put("a/../../b", Vec::new()), "no path inside"),
        (draft.folder.put("/etc/b", Vec::new()), "no path inside"),
    ] {
        let said = outcome.unwrap_err().to_string();
        assert!(said.contains(cause), "{said}");
    }
    assert!(draft.folder.files == before);

    draft.write(layout::SETTINGS, "[tls");
    assert!(draft.adopt(Part::Key, new_site().file("server.key"), Given).is_err());
    assert!(draft.trust(&new_site().file("ca.crt")).is_err());
    assert!(draft.file("server.key") == key);
}

#[test]
fn the_pages_own_certificate_follows_the_host_field_even_while_the_settings_are_broken() {
    let mut draft = with_settings("[tls");
    draft.type_hosts("a.example mqtts://b:8883");
    assert_eq!(draft.faulty_fields(), ["hosts", ""]);
    draft.type_hosts("a.example, 192.0.2.1");
    draft.write(layout::SETTINGS, "");
    assert!(draft.site(now()).is_ok());
    assert_eq!(draft.hosts(), ["a.example", "192.0.2.1"]);
    draft.type_hosts("");
    assert!(draft.warnings().contains("names only this host"));
}

#[test]
fn typing_hosts_never_replaces_the_users_certificate_or_key() {
    let theirs = opened("*.example.com 2001:db8::1");
    let (certificate, key) = (theirs.file("server.crt"), theirs.file("server.key"));
    let mut given = new_site();
    given.adopt(Part::Certificate, certificate.clone(), NotAsked).unwrap();
    assert_eq!(given.faulty_fields(), ["key"]);
    given.adopt(Part::Key, key.clone(), NotAsked).unwrap();
    let mut named = with_settings("[tls]\ncertificate = 'a.pem' # bought\nkey = 'a.key'\n");
    named.write("a.pem", certificate);
    named.write("a.key", key);

    for (mut draft, loss) in [(theirs, "server.crt"), (given, "server.key"), (named, "a.pem")] {
        let in_use = |draft: &Draft| Part::ALL.map(|it| draft.file(&it.path(&draft.folder)));
        let before = (in_use(&draft), draft.folder.settings());
        draft.type_hosts("MQTT.example.com. 2001:db8:0::1");
        assert!(draft.site(now()).is_ok());
        for lacking in ["example.com", "a.b.example.com", "mqtts://a.example.com", "b.example"] {
            draft.type_hosts(lacking);
            assert_eq!(draft.faulty_fields(), ["hosts"]);
            assert!(draft.site(now()).is_err());
        }
        assert!((in_use(&draft), draft.folder.settings()) == before);

        draft.asks(loss, |it, consent| it.server.replace(&mut it.folder, consent, now()));
        assert!(draft.site(now()).is_ok() && draft.hosts() == ["b.example"]);
        assert!(before.1.lines().all(|line| draft.folder.settings().contains(line)));
        draft.type_hosts("c.example");
        assert_eq!(draft.hosts(), ["c.example"]);
    }
}

#[test]
fn a_host_that_a_given_certificate_lacks_is_a_fault_and_is_not_forgotten() {
    let (mut draft, theirs) = (new_site(), opened("b.example"));
    draft.type_hosts("a.example");
    draft.adopt(Part::Key, theirs.file("server.key"), NotAsked).unwrap();
    draft.adopt(Part::Certificate, theirs.file("server.crt"), NotAsked).unwrap();
    assert_eq!(draft.faulty_fields(), ["hosts"]);
    draft.type_hosts("b.example");
    assert!(draft.site(now()).is_ok());
}

#[test]
fn a_file_replaces_one_of_the_users_only_after_a_question() {
    let (mut draft, other) = (opened(""), new_site());
    draft.asks("server.key", |it, consent| it.adopt(Part::Key, other.file("server.key"), consent));
    draft.write(layout::SETTINGS, "auth.allow_list = 'lists/allowed'");
    draft.write("lists/allowed", "operator");
    for (name, path) in
        [("ca.key", "ca.key"), ("allowed", "lists/allowed"), (layout::SETTINGS, layout::SETTINGS)]
    {
        draft.asks(path, |it, consent| it.add_files(&Folder::of_one(name, b"new"), consent, now()));
        assert_eq!(draft.file(path), b"new");
    }
    let added = draft.add_files(&Folder::of_one("other", b"new"), NotAsked, now());
    assert!(matches!(added, Ok(Outcome::Done(_))));
}

#[test]
fn a_mode_without_an_address_keeps_the_address_and_every_comment() {
    let table = "# Ours\n[network]\nmode = \"static\" # for now\n# From the provider\n  \
                 address = '192.0.2.7/24' # rack 4\n# The router\ngateway = \"192.0.2.1\"\n";
    let dotted = "network.mode = \"static\"\n# Why\nnetwork.address = '192.0.2.7/24' # rack 4\n";
    let inline = "# Why\nnetwork = { mode = \"static\", address = '192.0.2.7/24' } # rack 4\n";
    for settings in [table, dotted, inline] {
        let mut draft = with_settings(settings);
        let fingerprint = draft.site(now()).unwrap().fingerprint;
        for mode in ["dhcp", "off", "auto", "dhcp"] {
            draft.set("mode", mode);
            assert!(draft.site(now()).is_ok(), "{}", draft.folder.settings());
            let address = &network::fields(&draft.folder).unwrap()["address"];
            assert_eq!((&*address.value, address.is_unused), ("192.0.2.7/24", mode != "auto"));
        }
        draft.set("mode", "static");
        assert_eq!(draft.site(now()).unwrap().fingerprint, fingerprint);
        assert!(draft.folder.settings() == settings || settings == inline);

        draft.set("address", "");
        let left = draft.folder.settings();
        assert!(settings.lines().filter_map(|it| it.split_once('#')).all(|it| left.contains(it.1)));
        assert_eq!(network::fields(&draft.folder).unwrap()["address"].value, "");
    }
}

#[test]
fn the_latest_address_comes_back_also_after_a_table_was_added() {
    let mut draft =
        with_settings("[network]\n# unused: address = '192.0.2.1/24'\naddress = '192.0.2.2/24'\n");
    draft.set("mode", "dhcp");
    draft.trust(&new_site().file("ca.crt")).unwrap();
    draft.set("mode", "auto");
    assert_eq!(network::fields(&draft.folder).unwrap()["address"].value, "192.0.2.2/24");
    assert!(draft.folder.settings().contains("192.0.2.1/24"));
}

#[test]
fn a_fault_in_the_network_names_its_field_and_a_value_stays_one_string() {
    let mut draft = with_settings("[network]\nmode = 'dhcp'\naddress = '192.0.2.7/24'\n");
    assert_eq!(draft.faulty_fields(), ["address"]);
    assert!(!network::fields(&draft.folder).unwrap()["address"].is_unused);
    draft.set("address", "");
    let hostile = "\"\n[drills]\nenabled = true";
    draft.set("address6", hostile);
    assert_eq!(draft.faulty_fields(), ["address6"]);
    assert_eq!(network::fields(&draft.folder).unwrap()["address6"].value, hostile);
    assert!(!draft.folder.document().unwrap().has("drills", "enabled"));
    assert!(network::set(&mut with_settings("network = 5").folder, "mode", "off").is_err());
}

#[test]
fn each_added_authority_is_trusted_beside_all_earlier_ones() {
    let trusted = |draft: &Draft| draft.site(now()).unwrap().settings.tls.client_authorities;
    let (mut draft, makers) = (new_site(), [new_site(), new_site(), new_site()]);
    let mut expected = trusted(&draft);
    for maker in &makers[..2] {
        draft.trust(&maker.file("ca.crt")).unwrap();
        expected.extend(trusted(maker));
    }
    draft.trust(&makers[0].file("ca.crt")).unwrap();
    assert_eq!(trusted(&draft), expected);

    // A file of the user's is not written to, and neither is one that only has the usual name.
    let theirs = draft.file("authorities.crt");
    draft.write("factory.crt", theirs.clone());
    draft.write(layout::SETTINGS, "[tls]\nclient_ca = 'factory.crt'\n");
    draft.trust(&makers[2].file("ca.crt")).unwrap();
    expected.extend(trusted(&makers[2]));
    assert_eq!(trusted(&draft), expected);
    assert!(draft.file("factory.crt") == theirs && draft.file("authorities.crt") == theirs);

    draft.asks("Stop trusting", |it, consent| authorities::remove(&mut it.folder, 1, consent));
    expected.remove(1);
    assert_eq!(trusted(&draft), expected);
}

#[test]
fn an_added_authority_gains_no_role_that_is_bound_to_others() {
    let bindings = |draft: &Draft| {
        let roles = draft.site(now()).unwrap().settings.broker.roles;
        BTreeMap::from_iter(roles.into_iter().map(|it| (it.name, it.authorities)))
    };
    let mut draft = new_site();
    let before = bindings(&draft);
    draft.trust(&new_site().file("ca.crt")).unwrap();
    assert_eq!(bindings(&draft), before);
    assert!([layout::OPERATOR, layout::BACKEND].iter().all(|it| before[*it] != Authorities::Any));

    // This role names the very file that the page has written.
    let role = "[role.viewer]\nmembers = ['viewer']\nauthorities = ['authorities.crt']\n";
    draft.write(layout::SETTINGS, format!("{}\n{role}", draft.folder.settings()));
    let before = bindings(&draft);
    draft.trust(&new_site().file("ca.crt")).unwrap();
    assert_eq!(bindings(&draft), before);
    assert_eq!(authorities::trusted(&draft.folder).len(), 3);
}

#[test]
fn every_warning_shows_and_so_does_a_new_client_whom_the_allow_list_lacks() {
    let filters = String::from_iter((0..60).map(|it| format!("'{it}/%u',")));
    let mut draft =
        with_settings(&format!("auth.allow_list = 'allowed'\nrole.device.publish = [{filters}]"));
    draft.write("allowed", "operator\nmeter-*\n");
    let issued = draft.issue("# hall 1\nmeter-1\n\n").unwrap();
    assert_eq!((issued.count, &*issued.rest), (1, "# hall 1"));
    assert!(issued.warnings[0].contains("lacks \"meter-1\""));
    let warnings = draft.warnings();
    for expected in ["59/%u", "takes \"meter-*\" literally", "keeps out meter-1"] {
        assert!(warnings.contains(expected), "{warnings}");
    }
    draft.write("allowed", "operator\nmeter-1\n");
    assert!(!draft.warnings().contains("keeps out"));
}

#[test]
fn paths_that_windows_or_macos_would_refuse_or_confuse_get_others() {
    let long = "x".repeat(251);
    let cases = [
        ("clients/meter.crt", ""),
        ("clients/Meter.key", "clients/Meter+3.key"),
        ("clients/METER.crt", "clients/METER+2.crt"),
        ("renewed/METER.crt", "renewed/METER+2.crt"),
        ("clients/a\u{308}.crt", ""),
        ("clients/\u{e4}.crt", "clients/\u{e4}+2.crt"),
        ("clients/i.crt", ""),
        ("clients/\u{131}.crt", "clients/\u{131}+2.crt"),
        ("clients/a+b.crt", ""),
        ("clients/a:b.crt", "clients/a+b+2.crt"),
        ("clients/<>\"\\|?*\t.crt", "clients/++++++++.crt"),
        ("clients/Con.crt", "clients/+Con.crt"),
        ("clients/nul .1.crt", "clients/+nul .1.crt"),
        ("clients/com10.crt", ""),
        ("clients/dot..crt", ""),
        ("LPT¹/notes. ", "+LPT¹/notes. +"),
        ("old./notes.", "old.+/notes.+"),
        ("Clients", "Clients+2"),
        ("CA.key", "CA+2.key"),
        ("ca.key", ""),
        ("Used", ""),
        ("used", "used+2"),
        (&format!("{long}.crt"), ""),
        (&format!("{long}.CRT"), &format!("{}+2.CRT", &long[..220])),
    ];
    let new = portable::new_paths(cases.iter().map(|it| it.0), &BTreeSet::from(["Used".into()]));
    for (path, expected) in cases {
        assert_eq!(new.get(path).map_or("", String::as_str), expected, "{path}");
    }
}

#[test]
fn a_site_whose_files_the_archive_has_renamed_is_the_same_site() {
    let mut draft = with_settings("[auth]\nallow_list = './lists/a:b' # ours\n");
    draft.write("lists/a:b", "operator");
    draft.issue("00:1b:44\nOperator").unwrap();
    let packed = archive::pack(&draft.folder, now()).unwrap();
    let mut zip = zip::ZipArchive::new(Cursor::new(packed.bytes)).unwrap();
    let mut files = BTreeMap::new();
    for index in 1..zip.len() {
        let (mut file, mut content) = (zip.by_index(index).unwrap(), Vec::new());
        file.read_to_end(&mut content).unwrap();
        let path = file.enclosed_name().unwrap();
        files.insert(path.strip_prefix("site").unwrap().display().to_string(), content);
    }
    assert_eq!(files.len(), draft.folder.files.len());
    for (name, identity) in
        [("operator", "operator"), ("Operator+2", "Operator"), ("00+1b+44", "00:1b:44")]
    {
        let (certificate, key) = (layout::client_certificate(name), layout::client_key(name));
        let (chain, _) = bulkhead_site::credentials(&files, &certificate, &key).unwrap();
        assert_eq!(chain[0].identity().unwrap(), identity);
    }

    let mut unpacked = Draft { folder: Folder { files }, ..Draft::default() };
    assert_eq!(unpacked.folder.settings(), "[auth]\nallow_list = \"lists/a+b\" # ours\n");
    assert!(unpacked.site(now()).unwrap().entries() == draft.site(now()).unwrap().entries());
    assert!(unpacked.issue("00:1b:44").unwrap_err().to_string().contains("already exists"));
}

#[test]
fn a_site_with_a_link_is_built_once_its_files_are_there_and_says_how_to_add_them() {
    let mut draft = with_settings(
        "[[export]]\nname = 'db'\nto = 'https://db.example.com'\ntopics = ['#']\ntoken_file = 't'\n",
    );
    let has_hint = |draft: &Draft| {
        review::of(draft, now()).findings.iter().any(|it| it.text.contains("open that folder"))
    };
    assert!(draft.site(now()).is_err() && has_hint(&draft));
    draft.write("t", "secret");
    assert!(draft.site(now()).is_ok() && !has_hint(&draft));
}
