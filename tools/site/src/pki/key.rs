//! Private keys in PKCS#8 (RFC 5958), SEC1 (RFC 5915) and PKCS#1 (RFC 8017), and public keys.
//!
//! ring accepts only a narrow form of PKCS#8. So a key is reduced to its secret, written afresh
//! with its certificate's public key, and given to ring, which also proves that the two match.

use bulkhead_settings::{ControlKey, KeyKind};
use ring::rand::SystemRandom;
use ring::signature::{self, EcdsaKeyPair, Ed25519KeyPair, RsaKeyPair};
use yasna::models::ObjectIdentifier;
use yasna::{ASN1Result, BERReader, BERReaderSeq, DERWriter, Tag};

use super::armor::{self, Block};
use super::certificate::Certificate;
use crate::Finding;

/// RFC 5480, 2.1.1; RFC 8017, A.1; RFC 8410, 3.
const EC_PUBLIC_KEY: &[u64] = &[1, 2, 840, 10045, 2, 1];
const P256: &[u64] = &[1, 2, 840, 10045, 3, 1, 7];
const P384: &[u64] = &[1, 3, 132, 0, 34];
const RSA_ENCRYPTION: &[u64] = &[1, 2, 840, 113549, 1, 1, 1];
const ED25519: &[u64] = &[1, 3, 101, 112];

/// The first byte of an uncompressed point (RFC 5480, 2.2).
const UNCOMPRESSED: u8 = 4;
const MIN_RSA_BITS: usize = 2048;
const MAX_RSA_BITS: usize = 8192;

const SUPPORTED: &str = "use ECDSA P-256 or P-384, Ed25519, or RSA of 2048, 3072 or 4096 bits";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PublicKey {
    pub kind: KeyKind,
    /// The content of the subjectPublicKey bit string.
    pub bytes: Vec<u8>,
}

impl PublicKey {
    /// Reads a SubjectPublicKeyInfo. The error continues a sentence about what holds it.
    pub fn from_info(der: &[u8]) -> Result<Self, String> {
        let parsed = yasna::parse_der(der, |reader| {
            reader.read_sequence(|fields| {
                Ok((read_algorithm(fields.next())?, fields.next().read_bitvec_bytes()?.0))
            })
        });
        let unsupported =
            |what: &str| Err(format!("has {what}, which is unsupported; {SUPPORTED}"));
        let Ok((Some(kind), bytes)) = parsed else {
            return unsupported("a kind of key, or a form of curve");
        };
        match kind {
            KeyKind::EcdsaP256 | KeyKind::EcdsaP384 if bytes.first() != Some(&UNCOMPRESSED) => {
                unsupported("a compressed public key")
            }
            KeyKind::Rsa => match rsa_bits(&bytes).unwrap_or(0) {
                MIN_RSA_BITS..=MAX_RSA_BITS => Ok(Self { kind, bytes }),
                bits => unsupported(&format!("an RSA key of {bits} bits")),
            },
            _ => Ok(Self { kind, bytes }),
        }
    }
}

fn rsa_bits(public_key: &[u8]) -> ASN1Result<usize> {
    let (modulus, _) = yasna::parse_der(public_key, |reader| {
        reader.read_sequence(|fields| skipping_rest(fields, |f| f.next().read_bigint_bytes()))
    })?;
    let leading_zeros = modulus.first().map_or(0, |byte| byte.leading_zeros() as usize);
    Ok(modulus.len() * 8 - leading_zeros)
}

/// Every Ed25519 public key in a file.
pub(crate) fn control_keys(path: &str, bytes: &[u8]) -> Result<Vec<ControlKey>, Finding> {
    let read = |block: Block| {
        let key = PublicKey::from_info(&block.der).ok().filter(|key| key.kind == KeyKind::Ed25519);
        key.and_then(|key| key.bytes.try_into().ok()).map(ControlKey).ok_or_else(|| {
            let remedy = "`openssl pkey -pubout` writes one from an Ed25519 private key";
            Finding::error(path, format!("is no Ed25519 public key; {remedy}")).on_line(block.line)
        })
    };
    let is_wanted = |label: &str| label.ends_with("PUBLIC KEY");
    armor::blocks(path, bytes, "public key", is_wanted)?.into_iter().map(read).collect()
}

pub(crate) enum PrivateKey {
    /// The scalar. Its curve is taken from the certificate.
    Ec(Vec<u8>),
    /// The seed.
    Ed25519(Vec<u8>),
    /// In PKCS#1.
    Rsa(Vec<u8>),
}

/// What a DER object turns out to be, if it is any form of private key.
enum Form {
    Usable(PrivateKey),
    Encrypted,
    Unsupported,
}

impl PrivateKey {
    /// Every private key in a file. There is at least one.
    pub fn read_all(path: &str, bytes: &[u8]) -> Result<Vec<Self>, Finding> {
        let is_wanted = |label: &str| label.ends_with("PRIVATE KEY");
        let mut keys = Vec::new();
        for block in armor::blocks(path, bytes, "private key", is_wanted)? {
            let form = if block.is_encrypted { Ok(Form::Encrypted) } else { read_form(&block.der) };
            let message = match (form, block.label.as_str()) {
                (Ok(Form::Usable(key)), _) => {
                    keys.push(key);
                    continue;
                }
                (Err(_), "") => continue,
                (Ok(Form::Encrypted), _) => {
                    format!(
                        "the key is encrypted; decrypt it with `openssl pkey -in {path} -out NEW`"
                    )
                }
                (Ok(Form::Unsupported), _) | (_, "DSA PRIVATE KEY") => {
                    format!("this kind of key is unsupported; {SUPPORTED}")
                }
                (_, "OPENSSH PRIVATE KEY") => "is an SSH key; give the certificate's key".into(),
                (Err(_), _) => "this block is no valid private key; copy the file again".into(),
            };
            return Err(Finding::error(path, message).on_line(block.line));
        }
        if keys.is_empty() {
            let remedy = "if it is PKCS#12, convert it with `openssl pkcs12 -noenc`";
            return Err(Finding::error(path, format!("holds no private key; {remedy}")));
        }
        Ok(keys)
    }

    pub(super) fn is_one(der: &[u8]) -> bool {
        read_form(der).is_ok()
    }

    /// The first of `certificates` that one of `keys` belongs to: its index, and that key in the
    /// PKCS#8 that ring accepts.
    pub fn pair(
        path: &str,
        keys: &[Self],
        certificates: &[Certificate],
    ) -> Result<(usize, Vec<u8>), Finding> {
        for (index, certificate) in certificates.iter().enumerate() {
            let Ok(public) = certificate.public_key() else { continue };
            for key in keys {
                if let Some(pkcs8) = key.to_pkcs8(&public).map_err(|e| Finding::error(path, e))? {
                    return Ok((index, pkcs8));
                }
            }
        }
        let Some(first) = certificates.first() else {
            return Err(Finding::error(path, "has no certificate"));
        };
        first.public_key()?;
        let remedy = "give the key that the certificate was issued for";
        let message =
            format!("the key does not match the certificate in {}; {remedy}", first.file());
        Err(Finding::error(path, message))
    }

    /// `None` if this key does not belong to `public`.
    fn to_pkcs8(&self, public: &PublicKey) -> Result<Option<Vec<u8>>, String> {
        let ecdsa = |scalar, algorithm| {
            let pkcs8 = ec_pkcs8(scalar, public);
            EcdsaKeyPair::from_pkcs8(algorithm, &pkcs8, &SystemRandom::new()).ok().map(|_| pkcs8)
        };
        Ok(match (self, public.kind) {
            (Self::Ec(scalar), KeyKind::EcdsaP256) => {
                ecdsa(scalar, &signature::ECDSA_P256_SHA256_ASN1_SIGNING)
            }
            (Self::Ec(scalar), KeyKind::EcdsaP384) => {
                ecdsa(scalar, &signature::ECDSA_P384_SHA384_ASN1_SIGNING)
            }
            (Self::Ed25519(seed), KeyKind::Ed25519) => {
                let pair = Ed25519KeyPair::from_seed_and_public_key(seed, &public.bytes);
                pair.ok().map(|_| ed25519_pkcs8(seed, Some(&public.bytes)))
            }
            (Self::Rsa(pkcs1), KeyKind::Rsa) => {
                let pair = RsaKeyPair::from_der(pkcs1)
                    .map_err(|why| format!("this RSA key is unsupported ({why}); {SUPPORTED}"))?;
                (pair.public().as_ref() == public.bytes).then(|| pkcs8(KeyKind::Rsa, pkcs1, None))
            }
            _ => None,
        })
    }
}

/// Tells the forms apart by their structure, because DER has no label and PEM's can be wrong.
fn read_form(der: &[u8]) -> ASN1Result<Form> {
    let read = |parse: fn(&mut BERReaderSeq) -> ASN1Result<Form>| {
        yasna::parse_der(der, |reader| reader.read_sequence(parse))
    };
    read(read_pkcs8).or_else(|_| read(read_sec1)).or_else(|_| read(read_encrypted)).or_else(|_| {
        // A version, and the eight integers of a two-prime key (RFC 8017, A.1.2).
        const PKCS1_INTEGERS: usize = 9;
        let integers = yasna::parse_der(der, |r| r.collect_sequence_of(|r| r.read_bigint_bytes()))?;
        Ok(match integers.len() {
            PKCS1_INTEGERS => Form::Usable(PrivateKey::Rsa(der.to_vec())),
            _ => Form::Unsupported,
        })
    })
}

fn read_pkcs8(fields: &mut BERReaderSeq) -> ASN1Result<Form> {
    fields.next().read_u8()?;
    let (algorithm, parameter) = read_identifier(fields.next())?;
    let inner = skipping_rest(fields, |fields| fields.next().read_bytes())?;
    match algorithm.components().as_slice() {
        EC_PUBLIC_KEY if is_known_curve(parameter.as_ref()) => {
            yasna::parse_der(&inner, |reader| reader.read_sequence(read_sec1))
        }
        ED25519 => {
            let seed = yasna::parse_der(&inner, |reader| reader.read_bytes())?;
            Ok(Form::Usable(PrivateKey::Ed25519(seed)))
        }
        RSA_ENCRYPTION => Ok(Form::Usable(PrivateKey::Rsa(inner))),
        _ => Ok(Form::Unsupported),
    }
}

fn read_sec1(fields: &mut BERReaderSeq) -> ASN1Result<Form> {
    fields.next().read_u8()?;
    let scalar = fields.next().read_bytes()?;
    let parameters = skipping_rest(fields, |fields| {
        fields.read_optional(|reader| reader.read_tagged(Tag::context(0), |r| r.read_der()))
    })?;
    let curve = parameters.and_then(|der| yasna::parse_der(&der, |r| r.read_oid()).ok());
    Ok(match is_known_curve(curve.as_ref()) {
        true => Form::Usable(PrivateKey::Ec(scalar)),
        false => Form::Unsupported,
    })
}

/// EncryptedPrivateKeyInfo (RFC 5958, 3).
fn read_encrypted(fields: &mut BERReaderSeq) -> ASN1Result<Form> {
    read_identifier(fields.next())?;
    fields.next().read_bytes().map(|_| Form::Encrypted)
}

/// A key that spells its curve out, or omits it, passes: pairing it settles the matter.
fn is_known_curve(curve: Option<&ObjectIdentifier>) -> bool {
    curve.is_none_or(|curve| [P256, P384].contains(&curve.components().as_slice()))
}

/// An AlgorithmIdentifier, with its parameter if that is an object identifier.
fn read_identifier(reader: BERReader) -> ASN1Result<(ObjectIdentifier, Option<ObjectIdentifier>)> {
    reader.read_sequence(|fields| {
        let algorithm = fields.next().read_oid()?;
        Ok((algorithm, skipping_rest(fields, |f| f.read_optional(|reader| reader.read_oid()))?))
    })
}

fn read_algorithm(reader: BERReader) -> ASN1Result<Option<KeyKind>> {
    let (algorithm, parameter) = read_identifier(reader)?;
    let curve = parameter.as_ref().map(|curve| curve.components().as_slice());
    Ok(match (algorithm.components().as_slice(), curve) {
        (EC_PUBLIC_KEY, Some(P256)) => Some(KeyKind::EcdsaP256),
        (EC_PUBLIC_KEY, Some(P384)) => Some(KeyKind::EcdsaP384),
        (ED25519, None) => Some(KeyKind::Ed25519),
        (RSA_ENCRYPTION, None) => Some(KeyKind::Rsa),
        _ => None,
    })
}

fn skipping_rest<T>(
    fields: &mut BERReaderSeq,
    read: impl FnOnce(&mut BERReaderSeq) -> ASN1Result<T>,
) -> ASN1Result<T> {
    let value = read(fields)?;
    while fields.read_optional(|reader| reader.read_der())?.is_some() {}
    Ok(value)
}

fn ec_pkcs8(scalar: &[u8], public: &PublicKey) -> Vec<u8> {
    // Some writers drop a scalar's leading zeros, and others add one. It is as long as each
    // coordinate of the point.
    let digits = &scalar[scalar.iter().take_while(|&&byte| byte == 0).count()..];
    let mut padded = vec![0; (public.bytes.len() / 2).saturating_sub(digits.len())];
    padded.extend_from_slice(digits);
    let sec1 = yasna::construct_der(|writer| {
        writer.write_sequence(|fields| {
            fields.next().write_u8(1);
            fields.next().write_bytes(&padded);
            fields.next().write_tagged(Tag::context(1), |w| write_bits(w, &public.bytes));
        });
    });
    pkcs8(public.kind, &sec1, None)
}

/// ring prefers the form with the public key, and OpenSSL reads only the one without.
pub(crate) fn ed25519_pkcs8(seed: &[u8], public_key: Option<&[u8]>) -> Vec<u8> {
    pkcs8(KeyKind::Ed25519, &yasna::construct_der(|writer| writer.write_bytes(seed)), public_key)
}

fn pkcs8(kind: KeyKind, private_key: &[u8], public_key: Option<&[u8]>) -> Vec<u8> {
    yasna::construct_der(|writer| {
        writer.write_sequence(|fields| {
            fields.next().write_u8(public_key.is_some().into());
            write_algorithm(fields.next(), kind);
            fields.next().write_bytes(private_key);
            if let Some(bytes) = public_key {
                fields.next().write_tagged_implicit(Tag::context(1), |w| write_bits(w, bytes));
            }
        });
    })
}

fn write_algorithm(writer: DERWriter, kind: KeyKind) {
    let identifiers: &[&[u64]] = match kind {
        KeyKind::EcdsaP256 => &[EC_PUBLIC_KEY, P256],
        KeyKind::EcdsaP384 => &[EC_PUBLIC_KEY, P384],
        KeyKind::Ed25519 => &[ED25519],
        KeyKind::Rsa => &[RSA_ENCRYPTION],
    };
    writer.write_sequence(|fields| {
        for identifier in identifiers {
            fields.next().write_oid(&ObjectIdentifier::from_slice(identifier));
        }
        if kind == KeyKind::Rsa {
            fields.next().write_null();
        }
    });
}

fn write_bits(writer: DERWriter, bytes: &[u8]) {
    writer.write_bitvec_bytes(bytes, bytes.len() * 8);
}
