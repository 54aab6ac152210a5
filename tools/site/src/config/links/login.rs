//! The keys that say how a link logs in.

use bulkhead_settings::{LinkKind, LinkLogin, LoginSecret, validate_link_text};

use super::fields::Fields;
use crate::config::named_file::NamedFile;

pub(crate) struct LoginFiles {
    pub password: Option<NamedFile>,
    pub token: Option<NamedFile>,
    pub headers: Option<NamedFile>,
    pub credentials: Option<NamedFile>,
}

pub(super) fn read(fields: &Fields, kind: LinkKind, has_tls: bool) -> (LinkLogin, LoginFiles) {
    let file = |key| NamedFile::given(key, fields.get(key)?);
    let files = LoginFiles {
        password: file("password_file"),
        token: file("token_file"),
        headers: file("headers_file"),
        credentials: file("credentials_file"),
    };
    let user = fields.get("user").and_then(|value| match value.checked(validate_link_text)? {
        // RFC 7617, 2.
        name if kind == LinkKind::Http && name.contains(':') => {
            value.key_error("HTTP allows no colon in a user's name");
            None
        }
        name => Some(name),
    });
    if fields.get("user").is_none() {
        fields.refuse(&["password_file"], "needs the name to log in with; add user = \"NAME\"");
    }
    let given = ["user", "token_file", "credentials_file"].into_iter();
    if let [first, others @ ..] = &Vec::from_iter(given.filter(|key| fields.get(key).is_some()))[..]
    {
        fields.refuse(others, format_args!("a link has one login, and this one has `{first}`"));
    }
    let sent = ["password_file", "token_file", "headers_file"];
    for value in sent.into_iter().filter_map(|key| fields.get(key)).filter(|_| !has_tls) {
        let scheme = kind.scheme(true);
        value.warn(format_args!("crosses the network unencrypted; {scheme}:// would protect it"));
    }
    let named = [
        (LoginSecret::Password, &files.password),
        (LoginSecret::Token, &files.token),
        (LoginSecret::Headers, &files.headers),
        (LoginSecret::NatsCredentials, &files.credentials),
    ];
    let secrets = named.into_iter().filter(|(_, file)| file.is_some()).map(|(secret, _)| secret);
    let login = LinkLogin { user: user.map(String::from), secrets: secrets.collect() };
    (login, files)
}
