//! `bulkhead disk`, and the disks that earlier releases wrote.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use bulkhead_tests::{Guest, Hardware, Site, eventually, fails_with, root, succeed};

use super::{
    assert_samples, disk_command, extent_offset, flip_bit, inspect, site, store_samples, zero,
    zero_at,
};

/// A disk on which a release made a backup, stored the samples, and was killed. The test of
/// exports writes such a file to the path in `BULKHEAD_NEW_FIXTURE`.
fn fixture(site: &Site) -> PathBuf {
    let disk = site.scratch().join("fixture.img");
    let packed = root().join("tests/fixtures/disk-version-2.img.gz");
    succeed(Command::new("gzip").arg("-dc").arg(packed).stdout(fs::File::create(&disk).unwrap()));
    disk
}

fn boot<'a>(site: &'a Site, disk: &Path) -> Guest<'a> {
    Guest::boot(site, Hardware::default().with_disk(disk))
}

#[test]
fn a_released_disk_opens_whole() {
    let site = site();
    let disk = fixture(&site);
    let before = fs::read(&disk).unwrap();
    succeed(&mut disk_command("verify", &disk));
    succeed(disk_command("migrate", &disk).arg("--dry-run"));
    assert!(fs::read(&disk).unwrap() == before);
    assert_samples(&boot(&site, &disk));
    // That boot has given it the spares.
    for kind in ["settings", "revocations", "time-floor", "journal", "telemetry"] {
        zero(&disk, kind, 8192);
    }
    let report = inspect(&disk);
    assert_eq!(report["records"]["revocations"], "one copy is damaged");
    assert_eq!(report["database"]["sessions"], 1);
    assert!(report["telemetry"]["next_offset"].as_u64().unwrap() >= 3);
}

#[test]
fn migrate_makes_a_released_disk_redundant_once() {
    let site = site();
    let disk = fixture(&site);
    let migrate = || succeed(&mut disk_command("migrate", &disk));
    let redundant = || ["database", "telemetry"].map(|it| inspect(&disk)[it]["redundant"] == true);
    assert_eq!(redundant(), [false; 2]);
    assert!(migrate().contains("The disk was migrated"));
    assert_eq!(redundant(), [true; 2]);
    assert!(migrate().contains("nothing was changed"));
    succeed(&mut disk_command("verify", &disk));
    for kind in ["settings", "revocations", "time-floor", "journal", "telemetry", "database"] {
        zero(&disk, kind, 65_536);
    }
    fails_with(&mut disk_command("verify", &disk), "6 fault(s)");
    succeed(disk_command("export", &disk).arg("--database").arg(site.scratch().join("store.db")));
    assert_samples(&boot(&site, &disk));
}

#[test]
fn an_export_opens_in_sqlite3_and_restores_onto_a_blank_disk() {
    let site = site();
    let [old, new] = ["old.img", "new.img"].map(|name| site.blank_disk(name, 128));
    let [database, log] = ["store.db", "log.jsonl"].map(|name| site.scratch().join(name));
    let with_files = |verb, disk| {
        let mut command = disk_command(verb, disk);
        command.arg("--database").arg(&database).arg("--log").arg(&log);
        command
    };
    let mut guest = boot(&site, &old);
    guest.client().publish_retained("early", b"in the backup").unwrap();
    eventually("there is a backup", || guest.counter("dbworker", "backups") == 1);
    store_samples(&guest);
    fails_with(&mut with_files("export", &old), "in use");
    guest.kill();
    if let Some(path) = std::env::var_os("BULKHEAD_NEW_FIXTURE") {
        succeed(Command::new("gzip").arg("-9nc").arg(&old).stdout(fs::File::create(path).unwrap()));
    }

    succeed(&mut with_files("export", &old));
    fails_with(&mut with_files("export", &old), "replaces no file");
    let script = "PRAGMA integrity_check; VACUUM; SELECT topic FROM retained";
    assert_eq!(succeed(Command::new("sqlite3").arg(&database).arg(script)), "ok\nearly\nstate/é\n");
    let lines = fs::read_to_string(&log).unwrap();
    let second: serde_json::Value = serde_json::from_str(lines.lines().nth(1).unwrap()).unwrap();
    assert_eq!((lines.lines().count(), second["payload_base64"].as_str()), (3, Some("/wA=")));

    fs::write(&log, format!("\u{feff}{}\r\n", lines.replace('\n', "\r\n"))).unwrap();
    succeed(&mut with_files("restore", &new));
    fails_with(&mut with_files("restore", &new), "--force");
    succeed(with_files("restore", &new).arg("--force"));
    succeed(&mut disk_command("verify", &new));
    assert_samples(&boot(&site, &new));
}

#[test]
fn verify_finds_a_flipped_bit_in_each_part() {
    let site = site();
    let places = [
        ("database", 9000, "database"),
        ("backup-a", 9000, "backup-a"),
        ("journal", 20, "root"),
        ("journal", 20_000, "journal is damaged"),
        ("telemetry", 20, "telemetry log"),
    ];
    for (kind, within, cause) in places {
        let disk = fixture(&site);
        flip_bit(&disk, kind, within);
        fails_with(&mut disk_command("verify", &disk), cause);
    }
}

#[test]
fn a_restore_from_bad_input_changes_nothing_and_one_from_the_backup_goes_back() {
    let site = site();
    let (disk, input) = (fixture(&site), site.scratch().join("input"));
    let before = fs::read(&disk).unwrap();
    let line = r#"{"offset":9,"unix_ms":1,"topic":"t","qos":1,"retain":false,"payload":"x"}"#;
    fs::write(&input, format!("{line}\n{line}\n")).unwrap();
    fails_with(
        disk_command("restore", &disk).arg("--log").arg(&input),
        "input:2: offsets must rise",
    );
    fails_with(disk_command("restore", &disk).arg("--database").arg(&input), "no SQLite file");
    fails_with(&mut disk_command("inspect", &input), "no Bulkhead data disk");
    assert!(fs::read(&disk).unwrap() == before);

    succeed(disk_command("restore", &disk).args(["--backup", "--force"]));
    let database = &inspect(&disk)["database"];
    assert_eq!((&database["sessions"], &database["retained_messages"]), (&0.into(), &1.into()));
    assert_eq!(database["last_loss"]["messages"], 7);
}

#[test]
fn a_volume_that_is_lost_whole_is_named_by_verify_and_written_by_restore() {
    let site = site();
    let (disk, empty) = (fixture(&site), site.scratch().join("empty"));
    succeed(&mut disk_command("migrate", &disk));
    zero(&disk, "revocations", 2 << 20);
    fails_with(&mut disk_command("verify", &disk), "revocations: both copies are damaged");
    succeed(disk_command("restore", &disk).arg("--site").arg(&site.path));

    zero(&disk, "telemetry", 1 << 20);
    fs::write(&empty, "").unwrap();
    fails_with(&mut disk_command("verify", &disk), "every checkpoint");
    fails_with(disk_command("restore", &disk).arg("--log").arg(&empty), "--force");
    succeed(disk_command("restore", &disk).arg("--force").arg("--log").arg(&empty));
    succeed(&mut disk_command("verify", &disk));
}

fn sqlite3(database: &Path, script: &str) -> String {
    succeed(Command::new("sqlite3").arg(database).arg(script))
}

#[test]
fn an_export_holds_all_live_rows_and_nothing_else() {
    let site = site();
    let [first, second] = ["first.db", "second.db"].map(|name| site.scratch().join(name));
    succeed(disk_command("export", &fixture(&site)).arg("--database").arg(&first));
    let bytes = fs::metadata(&first).unwrap().len();
    // As the first release left them: a deleted row within a page, and many free pages.
    let leftovers = [
        "INSERT INTO will VALUES (1, 1, '', 'private reading'), (2, 1, '', 'x'); DELETE FROM will WHERE session = 1",
        "INSERT INTO will VALUES (3, 1, '', zeroblob(40000000) || 'private reading'); DELETE FROM will WHERE session = 3",
    ];
    for script in leftovers {
        sqlite3(&first, &format!("PRAGMA secure_delete = OFF; {script}"));
        let has_leftover =
            |file| fs::read(file).unwrap().windows(15).any(|it| it == b"private reading");
        let disk = site.blank_disk("new.img", 128);
        succeed(disk_command("restore", &disk).arg("--database").arg(&first));
        succeed(disk_command("export", &disk).arg("--database").arg(&second));
        assert!(has_leftover(&first) && !has_leftover(&second) && !has_leftover(&disk));
        assert!(fs::metadata(&second).unwrap().len() <= bytes);
        let rows = ".dump session subscription message queue retained will";
        assert_eq!(sqlite3(&first, rows), sqlite3(&second, rows));
        fs::remove_file(&second).unwrap();
    }
}

#[test]
fn a_links_queue_outlasts_an_export_and_a_restore_and_is_shown_by_inspect() {
    let site = site();
    let [first, second] = ["first.db", "second.db"].map(|name| site.scratch().join(name));
    succeed(disk_command("export", &fixture(&site)).arg("--database").arg(&first));
    let script = "UPDATE state SET position = 1000; \
        INSERT INTO session (id, key, max_messages, max_bytes, refuses) \
        VALUES (999, x'0604' || 'lakeexport', 0, 0, 0); \
        INSERT INTO link VALUES (999, 1, 0, 1, x''); \
        INSERT INTO set_aside VALUES (999, 1000, 998, 2, 1, 0, 1, 'too large')";
    sqlite3(&first, script);
    let disk = site.blank_disk("new.img", 128);
    let restore = || {
        let mut command = disk_command("restore", &disk);
        command.arg("--database").arg(&first);
        command
    };
    fails_with(&mut restore(), "a message that is set aside, or its link, is missing");
    sqlite3(&first, "INSERT INTO message VALUES (998, 1, 1, 0, 't', 0, x'', x'00', 0)");
    succeed(&mut restore());
    let link = &inspect(&disk)["database"]["links"][0];
    assert!(link["name"] == "lake" && link["kind"] == "export", "{link}");
    assert!(link["removed"] == true && link["set_aside_messages"] == 1, "{link}");
    succeed(disk_command("export", &disk).arg("--database").arg(&second));
    assert_eq!(sqlite3(&second, "SELECT reason FROM set_aside"), "too large\n");
}

#[test]
fn a_restore_that_does_not_fit_leaves_a_blank_disk_blank() {
    let site = site();
    let [database, log] = ["store.db", "log.jsonl"].map(|name| site.scratch().join(name));
    succeed(disk_command("export", &fixture(&site)).arg("--database").arg(&database));
    let disk = site.blank_disk("new.img", 128);
    let restore = || {
        let mut command = disk_command("restore", &disk);
        command.arg("--site").arg(&site.path).arg("--database").arg(&database);
        command
    };
    // Only opening the restored database finds this.
    sqlite3(&database, "ALTER TABLE state RENAME COLUMN commits TO other");
    fs::write(&log, "").unwrap();
    fails_with(restore().arg("--log").arg(&log), "a statement has failed");
    sqlite3(&database, "INSERT INTO will VALUES (1, 1, '', zeroblob(40000000))");
    fails_with(&mut restore(), "use a larger disk");
    fails_with(&mut disk_command("inspect", &disk), "it is blank");
}

#[test]
fn a_database_that_has_lost_its_root_goes_on_from_its_newest_sound_copy() {
    let site = site();
    let database = site.scratch().join("store.db");
    let go_back = |disk: &Path| {
        let mut command = disk_command("restore", disk);
        command.args(["--backup", "--force"]);
        command
    };
    let holds = |disk: &Path| {
        succeed(&mut disk_command("verify", disk));
        ["sessions", "retained_messages"].map(|name| inspect(disk)["database"][name].clone())
    };
    let disk = fixture(&site);
    succeed(disk_command("export", &disk).arg("--database").arg(&database));
    zero(&disk, "journal", 8192);
    fails_with(disk_command("restore", &disk).arg("--database").arg(&database), "lost its root");
    succeed(&mut go_back(&disk));
    assert_eq!(holds(&disk), [0, 1]);

    for (damaged, left) in
        [(&[][..], [1, 2]), (&["database"], [1, 2]), (&["database", "backup-b"], [0, 1])]
    {
        let disk = fixture(&site);
        // That moves the write-ahead log into the live copy.
        succeed(&mut disk_command("migrate", &disk));
        damaged.iter().for_each(|kind| flip_bit(&disk, kind, 9000));
        zero(&disk, "journal", 8 << 20);
        succeed(&mut go_back(&disk));
        assert_eq!(holds(&disk), left);
    }
    let disk = fixture(&site);
    ["journal", "database", "backup-a"].into_iter().for_each(|kind| zero(&disk, kind, 8192));
    flip_bit(&disk, "backup-a", 4096);
    fails_with(&mut go_back(&disk), "no copy of it is sound");
}

#[test]
fn a_restore_that_fails_midway_says_so_and_marks_the_disk_until_it_is_repeated() {
    let site = site();
    let (disk, database) = (fixture(&site), site.scratch().join("store.db"));
    succeed(disk_command("export", &disk).arg("--database").arg(&database));
    let mut restore = disk_command("restore", &disk);
    restore.arg("--force").arg("--database").arg(&database);
    // A write beyond this many sectors fails, as on a file system that is full.
    let sectors = extent_offset(&disk, "backup-a") / 512;
    let mut limited = Command::new("sh");
    limited.arg("-c").arg(format!("trap '' XFSZ; ulimit -f {sectors}; exec \"$@\"")).arg("sh");
    fails_with(limited.arg(restore.get_program()).args(restore.get_args()), "partly written");
    fails_with(&mut disk_command("verify", &disk), "only part of the disk");
    succeed(&mut restore);
    succeed(&mut disk_command("verify", &disk));
}

#[test]
fn a_restore_that_leaves_a_disk_without_revocations_warns_of_it() {
    let site = site();
    let (disk, database) = (site.blank_disk("new.img", 128), site.scratch().join("store.db"));
    succeed(disk_command("export", &fixture(&site)).arg("--database").arg(&database));
    let warns = || {
        let mut restore = disk_command("restore", &disk);
        let output = restore.arg("--force").arg("--database").arg(&database).output().unwrap();
        assert!(output.status.success());
        String::from_utf8_lossy(&output.stderr).contains("--site SITE")
    };
    assert!(warns());
    succeed(disk_command("restore", &disk).arg("--site").arg(&site.path));
    assert!(!warns());
}

#[test]
fn a_backup_of_a_damaged_log_is_kept_and_exits_with_an_error() {
    let site = site();
    let (disk, folder) = (site.blank_disk("data.img", 128), site.scratch().join("backup"));
    let mut guest = boot(&site, &disk);
    guest.client().publish_all("readings/a", [[b'x'; 1000]; 20]).unwrap();
    eventually("the log has flushed", || guest.counter("telemetry", "flushed_offset") == 20);
    guest.kill();
    // The first segment follows a slot of 1 MiB.
    flip_bit(&disk, "telemetry", (1 << 20) + 6000);
    // Its parity lies in the last few MiB.
    let report = inspect(&disk);
    let extent = report["extents"].as_array().unwrap().iter().find(|it| it["kind"] == "telemetry");
    zero_at(&disk, "telemetry", extent.unwrap()["bytes"].as_u64().unwrap() - (4 << 20), 4 << 20);
    let guest = boot(&site, &disk);
    let mut backup = guest.operate(&["backup", "--output", folder.to_str().unwrap()]);
    fails_with(&mut backup, "only the records that are sound");
    assert!(folder.join("database.sqlite").exists() && folder.join("telemetry.jsonl").exists());
}
