//! Carries requests to an appliance and their answers back, over as many connections as it takes.

use std::net::SocketAddr;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bulkhead_control::{
    Action, Answer, Command, CommandId, PublicKey, Reason, Request, SignedCommand, SigningKey,
    Situation, Status,
};
use bulkhead_ipc::admin::{AdminRequest, AdminResponse, LinkStatus};
use bulkhead_settings::{Settings, has_current_format};
use bulkhead_site::Revoked;
use rustls::ClientConfig;

use super::address::Address;
use super::session::{Endpoint, Failure, Session};
use super::tls;
use crate::folder::Folder;
use crate::random::random;
use crate::terminal;

/// How long one request may take before a fresh connection is tried.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_millis(250);
/// A port where nothing listens is most likely the wrong one, so it gets less patience.
const MAX_REFUSED_ATTEMPTS: u32 = 15;

/// For what a command can do without.
const BRIEF_TIMEOUT: Duration = Duration::from_secs(5);

pub const UNASKED: &str = "the appliance answered another question";
const UNTRUSTED: &str = "it does not trust the authority of clients/operator.crt with operators";
const SILENT: &str = "timed out without an answer";
const CLOSED_AT_LOGIN: &str = "it closes the connection at the login, as it does if \
    clients/operator.crt is revoked or not on the allow-list, or if it is overloaded";
const REVOKED: &str = "it closed the connection, and the site's file `revoked` shuts out \
    clients/operator.crt; log in with another operator's certificate";

pub struct Client {
    address: Address,
    sockets: Vec<SocketAddr>,
    /// The last is in use. One that the appliance does not trust is dropped.
    tls: Vec<Arc<ClientConfig>>,
    answer_keys: Vec<PublicKey>,
    /// Whether the site's own list shuts the login out.
    is_revoked: bool,
    timeout: Duration,
    session: Option<Session>,
}

impl Client {
    /// `timeout` is for each request or order.
    pub fn new(folder: &Folder, address: &Address, timeout: Duration) -> Result<Self> {
        Self::with(folder, address, timeout, false)
    }

    /// Knows the appliance by its signed answers alone, for a command that replaces its certificate:
    /// the one that it shows may have expired, or be from an authority that the site has dropped.
    /// Nothing is sent but a question until it has answered, and secrets travel sealed.
    pub fn by_answer_key(folder: &Folder, address: &Address, timeout: Duration) -> Result<Self> {
        Self::with(folder, address, timeout, true)
    }

    fn with(
        folder: &Folder,
        address: &Address,
        timeout: Duration,
        accepts_any: bool,
    ) -> Result<Self> {
        let login = bulkhead_site::operator_login(folder).map_err(|fault| folder.locate(&fault))?;
        Ok(Self {
            address: address.clone(),
            sockets: address.resolve()?,
            answer_keys: login.answer_keys.clone(),
            tls: tls::configure(&login, accepts_any)?,
            is_revoked: Revoked::read(folder).is_ok_and(|list| list.shuts_out(&login.chain)),
            timeout,
            session: None,
        })
    }

    /// A refusal is an error.
    pub fn ask(&mut self, request: &Request) -> Result<Answer> {
        accepted(self.ask_until(request, Instant::now() + self.timeout)?)
    }

    pub fn status(&mut self) -> Result<Status> {
        let Answer::Status(status) = self.ask(&Request::Status)? else { bail!(UNASKED) };
        Ok(status)
    }

    pub fn situation(&mut self) -> Result<Situation> {
        let Answer::Situation(situation) = self.ask(&Request::Situation)? else { bail!(UNASKED) };
        Ok(*situation)
    }

    /// An appliance of the first release has none, and does not know the request.
    pub fn links(&mut self) -> Result<Vec<LinkStatus>> {
        match self.ask_until(&Request::Links, Instant::now() + self.timeout)? {
            Answer::Links(links) => Ok(links),
            Answer::Refused(Reason::NotUnderstood) => Ok(Vec::new()),
            other => accepted(other).and_then(|_| bail!(UNASKED)),
        }
    }

    pub fn bytes(&mut self, request: &Request) -> Result<Vec<u8>> {
        let Answer::Bytes(bytes) = self.ask(request)? else { bail!(UNASKED) };
        Ok(bytes)
    }

    /// Those that were last applied, or those whose ports and addresses are in use.
    pub fn settings(&mut self, booted: bool) -> Result<Settings> {
        let opened = Settings::from_blob(&self.bytes(&Request::Settings { booted })?);
        Ok(opened.map_err(|why| anyhow!("its settings cannot be read: {why}"))?.0)
    }

    /// An earlier release could not read these settings, and would not enforce all that they say.
    pub fn ensure_same_format(&mut self) -> Result<()> {
        let booted = self.bytes(&Request::Settings { booted: true })?;
        ensure!(
            has_current_format(&booted),
            "it runs an earlier release; first run `bulkhead upgrade`, or boot a new image"
        );
        Ok(())
    }

    pub fn inquire(&mut self, request: AdminRequest) -> Result<Vec<AdminResponse>> {
        findings(self.ask(&Request::Inquiry(request))?)
    }

    /// Gives `None` if the appliance is of a release that does not know the request.
    pub fn inquire_if_known(
        &mut self,
        request: AdminRequest,
    ) -> Result<Option<Vec<AdminResponse>>> {
        match self.ask_until(&Request::Inquiry(request), Instant::now() + self.timeout)? {
            Answer::Refused(Reason::NotUnderstood) => Ok(None),
            answer => findings(accepted(answer)?).map(Some),
        }
    }

    /// For an addition to an answer, which must not fail with a component that is down or busy.
    /// Gives what has come soon enough.
    pub fn inquire_briefly(&mut self, request: AdminRequest) -> Vec<AdminResponse> {
        let deadline = Instant::now() + self.timeout.min(BRIEF_TIMEOUT);
        let Ok(Answer::Findings(encoded)) = self.ask_until(&Request::Inquiry(request), deadline)
        else {
            return Vec::new();
        };
        encoded.iter().filter_map(|bytes| postcard::from_bytes(bytes).ok()).collect()
    }

    /// Returns once the action has taken effect. Every try has one id, so it acts once.
    pub fn order(&mut self, action: &Action, key: &SigningKey) -> Result<Answer> {
        let (id, mut deadline) = (CommandId(random()?), Instant::now() + self.timeout);
        let mut is_under_way = false;
        while Instant::now() + 2 * MAX_PAUSE < deadline {
            let Answer::Nonce(nonce) = accepted(self.ask_until(&Request::Nonce, deadline)?)? else {
                bail!(UNASKED);
            };
            let command = SignedCommand::new(&Command { nonce, id, action: action.clone() }, key);
            match self.ask_until(&Request::Command(command), deadline)? {
                Answer::UnderWay => is_under_way = true,
                // This answers a repeat, so the appliance lives. An admin request may take any time.
                Answer::Refused(Reason::StaleNonce)
                    if matches!(action, Action::AdminRequest(_)) =>
                {
                    deadline = Instant::now() + self.timeout;
                }
                Answer::Refused(Reason::StaleNonce) => {}
                answer => return accepted(answer),
            }
        }
        let state =
            if is_under_way { "it does not run again yet" } else { "it may have acted or not" };
        bail!("timed out after {} s, and {state}; see `bulkhead status`", self.timeout.as_secs())
    }

    fn ask_until(&mut self, request: &Request, deadline: Instant) -> Result<Answer> {
        let (mut refusals, mut pause, mut last_cause) = (0, FIRST_PAUSE, None);
        loop {
            let began = Instant::now();
            let cause = match self.try_once(request, deadline.min(began + ATTEMPT_TIMEOUT)) {
                Ok(Answer::Refused(Reason::Busy)) => anyhow!("{}", Reason::Busy),
                Ok(answer) => return Ok(answer),
                Err(Failure::Lasting(cause)) => return Err(cause),
                Err(Failure::UnknownAuthority { refused }) => {
                    ensure!(self.tls.len() > 1, "it refused {refused}, as {UNTRUSTED}");
                    terminal::warning(format_args!(
                        "{UNTRUSTED} until `bulkhead apply`, so an earlier certificate is tried"
                    ));
                    self.tls.pop();
                    anyhow!(UNTRUSTED)
                }
                Err(Failure::Passing(cause)) => cause,
                Err(Failure::ClosedAtLogin) if self.is_revoked => bail!(REVOKED),
                Err(Failure::ClosedAtLogin) => anyhow!(CLOSED_AT_LOGIN),
                // An attempt that the deadline has cut short says less than the one before it.
                Err(Failure::Silent) if began + ATTEMPT_TIMEOUT > deadline => {
                    last_cause.take().unwrap_or_else(|| anyhow!(SILENT))
                }
                Err(Failure::Silent) => anyhow!(SILENT),
                Err(Failure::Refused(cause)) if refusals == MAX_REFUSED_ATTEMPTS => {
                    return Err(cause).context("nothing listens there; is the appliance running?");
                }
                Err(Failure::Refused(cause)) => {
                    refusals += 1;
                    cause.into()
                }
            };
            self.session = None;
            // The last attempt must have time to fail for a reason of its own.
            if Instant::now() + 2 * MAX_PAUSE >= deadline {
                bail!("{cause:#} (tried for {} s)", self.timeout.as_secs());
            }
            last_cause = Some(cause);
            thread::sleep(pause);
            pause = MAX_PAUSE.min(2 * pause);
        }
    }

    fn try_once(&mut self, request: &Request, deadline: Instant) -> Result<Answer, Failure> {
        let session = match &mut self.session {
            Some(session) => session,
            none => {
                let endpoint = Endpoint {
                    sockets: self.sockets.clone(),
                    tls: Arc::clone(self.tls.last().expect("one is always left")),
                    host: self.address.host.clone(),
                };
                none.insert(Session::open(endpoint, deadline)?)
            }
        };
        session.exchange(request, &self.answer_keys, deadline)
    }
}

fn accepted(answer: Answer) -> Result<Answer> {
    match answer {
        Answer::Refused(reason) => bail!("{reason}"),
        Answer::Failed(cause) => bail!("{cause}"),
        answer => Ok(answer),
    }
}

/// One failure is an error.
pub fn findings(answer: Answer) -> Result<Vec<AdminResponse>> {
    let Answer::Findings(encoded) = answer else { bail!(UNASKED) };
    let decode = |bytes: &Vec<u8>| match postcard::from_bytes(bytes).context(UNASKED)? {
        AdminResponse::Failed(cause) => bail!("{cause}"),
        finding => Ok(finding),
    };
    encoded.iter().map(decode).collect()
}
