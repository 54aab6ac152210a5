//! Why a certificate is not trusted.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    UnknownAuthority,
    /// It is self-signed, and not among `tls.self_signed_clients`.
    NotListed,
    /// It is of version 1, and `tls.allow_x509_v1` is off.
    Version1,
    /// It is of version 2, or of version 1 with the fields of a later one.
    OtherVersion,
    Expired,
    NotYetValid,
    AuthorityOutOfDate,
    Revoked,
    WrongPurpose,
    BadSignature,
    /// The client's own certificate has CA:TRUE.
    IsAuthority,
    /// A key or a signature is of a kind that is not supported.
    UnsupportedAlgorithm,
    Other(webpki::Error),
}

impl From<webpki::Error> for Fault {
    fn from(error: webpki::Error) -> Self {
        use webpki::Error as Why;
        match error {
            Why::UnknownIssuer => Self::UnknownAuthority,
            Why::CertExpired { .. } | Why::InvalidCertValidity => Self::Expired,
            Why::CertNotValidYet { .. } => Self::NotYetValid,
            Why::RequiredEkuNotFoundContext(_) => Self::WrongPurpose,
            Why::InvalidSignatureForPublicKey => Self::BadSignature,
            Why::UnsupportedCertVersion => Self::OtherVersion,
            Why::CaUsedAsEndEntity => Self::IsAuthority,
            Why::UnsupportedSignatureAlgorithmContext(_)
            | Why::UnsupportedSignatureAlgorithmForPublicKeyContext(_) => {
                Self::UnsupportedAlgorithm
            }
            other => Self::Other(other),
        }
    }
}
