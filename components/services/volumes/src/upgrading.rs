//! Upgrades. Each step is sealed by the site, so nobody on its way here can read or change it.

use alloc::string::{String, ToString};

use bulkhead_bundle::Trial;
use bulkhead_control::{Holder, SealKey};
use bulkhead_crypto_runtime as _;
use bulkhead_disk_client::drives::Error;
use bulkhead_disk_format::{Medium, Table};
use bulkhead_install::BootCode;
use bulkhead_install::upgrade::{self, Standing, Upgrade};
use bulkhead_ipc::admin::{AdminRequest, AdminResponse, UpgradeStep};
use bulkhead_ipc::{Context, Wiring};

pub struct Upgrading {
    seal: Option<SealKey>,
    /// That of the running system, if it came by an upgrade.
    own_trial: Option<[u8; 16]>,
    pub is_on_trial: bool,
    /// As it was at the last look, if there has been one.
    standing: Option<Standing>,
    boot_code: BootCode,
    /// With the number that its steps are sealed with.
    under_way: Option<(Upgrade, [u8; 16])>,
}

impl Upgrading {
    pub fn new(wiring: &Wiring) -> Self {
        Self {
            seal: SealKey::from_secret(wiring.blob(Holder::Volumes.secret())),
            own_trial: wiring.blob(Trial::BLOB).and_then(|id| id.try_into().ok()),
            is_on_trial: false,
            standing: None,
            boot_code: BootCode::default(),
            under_way: None,
        }
    }

    pub fn look(
        &mut self,
        medium: &mut impl Medium<Error = Error>,
        table: &Table,
    ) -> Result<(), Error> {
        match self.boot_code.tend(medium) {
            Ok(false) => {}
            Ok(true) => log::warn!("the disk's boot code was lost, and is written again"),
            Err(error) => log::error!("the disk's boot code cannot be checked or mended: {error}"),
        }
        let Some(id) = self.own_trial else { return Ok(()) };
        let standing = upgrade::standing(medium, table, id)?;
        let before = self.standing.replace(standing);
        let is_on_trial = match standing {
            Standing::OnTrial => true,
            Standing::Confirmed => false,
            // A trial resets the machine, which a system that is known to be confirmed must be spared.
            Standing::Lost => self.is_on_trial || before.is_none(),
        };
        if standing == Standing::Lost && before != Some(standing) {
            log::error!(
                "the boot slot of this system is damaged; run `bulkhead upgrade` before the next boot"
            );
        }
        if is_on_trial && !self.is_on_trial {
            log::warn!("this system is on trial until `bulkhead upgrade` has reached it");
        }
        self.is_on_trial = is_on_trial;
        Ok(())
    }

    /// Whether it counts as on trial only because its slot cannot be read, which may pass.
    pub fn is_in_doubt(&self) -> bool {
        self.is_on_trial && self.standing == Some(Standing::Lost)
    }

    pub fn handle_admin(
        &mut self,
        request: &mut AdminRequest,
        medium: &mut impl Medium<Error = Error>,
        table: &Table,
        context: &mut Context,
    ) -> Result<AdminResponse, String> {
        let words = |error: bulkhead_install::Error<Error>| error.to_string();
        match request {
            AdminRequest::BeginUpgrade if self.is_on_trial => {
                return Err("the running system is still on trial".into());
            }
            AdminRequest::BeginUpgrade => {
                self.under_way = None;
                let begun =
                    Upgrade::begin(medium, table).map_err(words)?.ok_or(crate::NOT_INSTALLED)?;
                let ((offset, bytes), nonce) = (begun.room(), context.random.bytes());
                self.under_way = Some((begun, nonce));
                return Ok(AdminResponse::Slot { offset, bytes, nonce });
            }
            AdminRequest::Upgrade(sealed) => {
                let (begun, nonce) = self.under_way.as_ref().ok_or("the upgrade was broken off")?;
                let step = self.seal.and_then(|seal| seal.open(sealed, nonce));
                match step.and_then(|step| postcard::from_bytes(step).ok()) {
                    None => {
                        return Err(
                            "it was sealed by another site, or another upgrade has begun".into()
                        );
                    }
                    Some(UpgradeStep::Piece { at, bytes }) => {
                        begun.write(medium, at, &bytes).map_err(words)?
                    }
                    Some(UpgradeStep::Finish { header, trial }) => {
                        begun.finish(medium, &header, trial).map_err(words)?;
                        self.under_way = None;
                        log::info!("the next boot tries a new system");
                    }
                }
            }
            &mut AdminRequest::Confirm(id) if self.own_trial == Some(id) => {
                upgrade::confirm(medium, table, id).map_err(words)?;
                self.is_on_trial = false;
                log::info!("this system is confirmed");
            }
            AdminRequest::Confirm(_) => return Err("another system is running".into()),
            _ => return Err("there is no such admin request".into()),
        }
        Ok(AdminResponse::Done)
    }
}
