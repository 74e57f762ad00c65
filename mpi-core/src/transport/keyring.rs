//! The secrets of other jobs and of ports, and how they are passed on without showing.

use super::handshake::{Secret, random};
use super::{Credentials, ProcessId};
use crate::sync::{Mutex, MutexGuard, lock};
use hmac::Mac;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Weak};

/// A secret that stays on its keyring for as long as anybody holds it.
pub(crate) type Key = Arc<Entry>;

#[derive(Debug)]
pub(crate) struct Entry {
    pub secret: Secret,
    pub lock: Lock,
}

/// What a secret opens. A port has a job's number, and each call to it is a rank of that job on both sides.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Lock {
    Job,
    OwnPort,
    PortOf(ProcessId),
}

/// By job.
#[derive(Clone, Debug, Default)]
pub(super) struct Keyring(Arc<Mutex<HashMap<u64, Weak<Entry>>>>);

impl Keyring {
    fn keys(&self) -> MutexGuard<'_, HashMap<u64, Weak<Entry>>> {
        lock(&self.0)
    }
}

/// Jobs' secrets, for those who know the secret of the job `by`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Sealed {
    by: u64,
    nonce: [u8; 16],
    secrets: Vec<(u64, Secret)>,
}

impl Credentials {
    pub(crate) fn key(&self, job: u64) -> Option<Key> {
        self.keyring.keys().get(&job)?.upgrade()
    }

    pub(crate) fn add_key(&self, job: u64, secret: Secret, lock: Lock) -> Key {
        let mut keys = self.keyring.keys();
        keys.retain(|_, key| key.strong_count() > 0);
        let known = keys.get(&job).and_then(Weak::upgrade).filter(|key| key.secret.0 == secret.0);
        let key = known.unwrap_or_else(|| Arc::new(Entry { secret, lock }));
        keys.insert(job, Arc::downgrade(&key));
        key
    }

    /// Jobs that were spawned from one another have one secret, and need no key.
    pub(super) fn secret_of(&self, job: u64) -> Secret {
        self.key(job).map_or_else(|| self.secret.clone(), |key| key.secret.clone())
    }

    pub(crate) fn seal(&self, by: u64, jobs: impl Iterator<Item = u64>) -> io::Result<Sealed> {
        let nonce = random()?;
        Ok(Sealed {
            by,
            nonce,
            secrets: jobs.map(|job| (job, self.mask(by, &nonce, job, self.secret_of(job)))).collect(),
        })
    }

    /// Puts the secrets on the keyring.
    pub(crate) fn unseal(&self, Sealed { by, nonce, secrets }: Sealed) -> Vec<Key> {
        let secrets = secrets.into_iter().map(|(job, masked)| (job, self.mask(by, &nonce, job, masked)));
        let others = secrets.filter(|(_, secret)| secret.0 != self.secret.0);
        others.map(|(job, secret)| self.add_key(job, secret, Lock::Job)).collect()
    }

    /// Its own inverse: the secret is XORed with an HMAC that is used once.
    fn mask(&self, by: u64, nonce: &[u8], job: u64, secret: Secret) -> Secret {
        let pad = self.secret_of(by).mac("seal").chain_update(nonce).chain_update(job.to_le_bytes());
        let pad = pad.finalize().into_bytes();
        Secret(std::array::from_fn(|at| secret.0[at] ^ pad[at]))
    }
}
