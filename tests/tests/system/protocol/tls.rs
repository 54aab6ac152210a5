//! Certificates and revocation lists that OpenSSL has made, and its client.

use bulkhead_tests::{Guest, Hardware, Site};

use super::{mosquitto, shell};

/// A factory's authority with an intermediate, which issues a listener's certificate and those of
/// clients with each kind of key. Its list revokes one of them, and is out of date.
const FACTORY: &str = r#"
    printf '[ca]\ndefault_ca=x\n[x]\ndatabase=index\ndefault_md=sha256\n' > ca.cnf; : > index
    make() {
        name=$1 issuer=$2 usage=$3; shift 3
        openssl req -x509 -config /dev/null -noenc -days 30 -subj /CN=$name -addext $usage \
            -keyout $name.key -out $name.crt ${issuer:+-CA $issuer.crt -CAkey $issuer.key} "$@"
    }
    authority=basicConstraints=critical,CA:true client=extendedKeyUsage=clientAuth
    make factory '' $authority -newkey rsa:2048
    make line factory $authority -newkey ec -pkeyopt group:P-384
    make front line subjectAltName=IP:127.0.0.1 -newkey rsa:2048
    make rsa line $client -newkey rsa:2048
    make p384 line $client -newkey ec -pkeyopt group:P-384
    make ed25519 line $client -newkey ed25519
    make stolen line $client -newkey ec -pkeyopt group:P-256
    openssl ca -config ca.cnf -cert line.crt -keyfile line.key -revoke stolen.crt
    openssl ca -config ca.cnf -cert line.crt -keyfile line.key -gencrl -out line.crl \
        -crl_lastupdate 20200101000000Z -crl_nextupdate 20200201000000Z
    for name in front rsa p384 ed25519 stolen; do cat line.crt >> $name.crt; done
    cat line.crt >> line.crl
    cat ca.crt factory.crt > authorities.crt
"#;

#[test]
fn a_fleet_of_another_authority_connects_with_either_version_unless_revoked() {
    let site = Site::new(
        r#"
        tls = { min_version = "1.2", client_ca = "authorities.crt", crl = "line.crl" }
        listener = [{ port = 8883 }, { port = 8884, certificate = "front.crt", key = "front.key" }]
        "#,
    );
    shell(&site, FACTORY);
    let mut guest = Guest::boot(&site, Hardware { ports: &[8884], ..Hardware::default() });
    let connects = |port, name: &str| {
        let login = format!("--cafile factory.crt --cert {name}.crt --key {name}.key -i {name}");
        let line = format!("pub -q 1 -t devices/{name}/x -m x --tls-alpn mqtt {login}");
        mosquitto(&guest, port, &line).status.success()
    };
    for name in ["rsa", "p384", "ed25519"] {
        assert!(connects(8884, name), "{name}");
    }
    assert!(!connects(8883, "rsa"), "that listener shows the site's own certificate");
    assert!(!connects(8884, "stolen"));

    // It sends a CONNECT and a DISCONNECT, and prints the CONNACK in hexadecimal.
    let old_device = |name: &str, cipher: &str| {
        let script = format!(
            r"printf '\020\014\000\004MQTT\004\002\000\000\000\000\340\000' |
              timeout 120 openssl s_client -quiet -tls1_2 -cipher {cipher} -connect {} \
                  -verify_return_error -CAfile factory.crt -cert {name}.crt -key {name}.key \
                  -cert_chain line.crt | od -An -tx1",
            guest.address_of(8884)
        );
        shell(&site, &script).trim() == "20 02 00 00"
    };
    for cipher in ["AES128-GCM-SHA256", "AES256-GCM-SHA384", "CHACHA20-POLY1305"] {
        assert!(old_device("rsa", &format!("ECDHE-RSA-{cipher}")), "{cipher}");
    }
    assert!(!old_device("rsa", "ECDHE-RSA-AES128-SHA256:AES128-GCM-SHA256"));
    assert!(!old_device("stolen", "ECDHE-RSA-AES128-GCM-SHA256"));
    assert_eq!(guest.counter("tls-handshake", "refused_revoked"), 2);
    guest.wait_for("revoked");
}

/// Of the password `secret`, with the costs of Mosquitto 2.1.
const ARGON2ID: &str = "$argon2id$v=19$m=47104,t=1,p=1$c2FsdHNhbHRzYWx0$BEXwm69M682Pbijhw1tW8ud9T0hXQ+aJdTpzgaNojtuhJlrbVtrqShC3YAEbhk/alYscJLAA/Fx/8Y4CAF1IXA";

#[test]
fn a_device_with_p_521_small_records_and_an_argon2id_password_gets_in() {
    let site = Site::new(
        r#"
        tls.self_signed_clients = "pump.crt"
        listener = [{ port = 8883 }, { port = 8884, login = "certificate+password" }]
        "#,
    );
    let files = format!(
        "echo 'pump:{ARGON2ID}' > passwords
         openssl req -x509 -noenc -subj /CN=pump -newkey ec -pkeyopt group:P-521 \
             -keyout pump.key -out pump.crt -days 30"
    );
    shell(&site, &files);
    let guest = Guest::boot(&site, Hardware { ports: &[8884], ..Hardware::default() });
    // A CONNECT with the user and the password, and a DISCONNECT.
    let script = format!(
        r"printf '\020\036\000\004MQTT\004\302\000\000\000\004pump\000\004pump\000\006secret\340\000' |
          timeout 120 openssl s_client -quiet -maxfraglen 512 -alpn x-amzn-mqtt-ca -connect {} \
              -cert pump.crt -key pump.key | od -An -tx1",
        guest.address_of(8884)
    );
    assert_eq!(shell(&site, &script).trim(), "20 02 00 00");
}
