//! Who may log in.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use hmac::digest::CtOutput;
use sha2::{Digest, Sha256};

use super::Failure;
use super::scram::{Hash, Keys};
use crate::model::error::Error;

/// Each costs some milliseconds at the start.
const MOST_USERS: usize = 100;
const MOST_NAME_BYTES: usize = 255;
const MOST_PASSWORD_BYTES: usize = 1024;

/// Each user's password, as it was given.
#[derive(Clone, Default)]
pub(in crate::serve::kafka) struct Passwords(BTreeMap<String, String>);

impl Passwords {
    /// No error shows either text, since the two may have been swapped.
    pub fn add(&mut self, name: &str, password: &str) -> Result<(), Error> {
        let refuse = |reason: String| Err(Error::invalid("user", reason));
        for (part, text, most) in
            [("name", name, MOST_NAME_BYTES), ("password", password, MOST_PASSWORD_BYTES)]
        {
            if !(1..=most).contains(&text.len()) {
                return refuse(format!("the {part} must have from 1 to {most} bytes"));
            }
            if text.contains(char::is_control) {
                return refuse(format!("the {part} has a control character, such as a line end"));
            }
        }
        if !name.is_ascii() {
            return refuse("the name must be ASCII, since Kafka's SCRAM takes no other".into());
        }
        if self.0.contains_key(name) {
            return refuse("there is already one of that name".into());
        }
        if self.0.len() == MOST_USERS {
            return refuse(format!("there can be at most {MOST_USERS}"));
        }
        self.0.insert(name.into(), password.into());
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Debug for Passwords {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

/// What logins are checked against. All the slow hashing is done when this is made, so that a
/// stranger can cause none.
pub(in crate::serve::kafka) struct Users {
    accounts: HashMap<String, Account>,
    /// Stands in for any unknown name, which then takes the same steps and time as a known one.
    decoy: Account,
    secret: [u8; 32],
}

pub(super) struct Account {
    pub password_digest: Vec<u8>,
    sha256: Keys,
    sha512: Keys,
}

impl Account {
    fn new(password: &[u8], salt: &[u8]) -> Self {
        Self {
            password_digest: Hash::Sha256.digest(password),
            sha256: Keys::derive(Hash::Sha256, password, salt),
            sha512: Keys::derive(Hash::Sha512, password, salt),
        }
    }

    pub fn keys(&self, hash: Hash) -> &Keys {
        match hash {
            Hash::Sha256 => &self.sha256,
            Hash::Sha512 => &self.sha512,
        }
    }
}

impl Users {
    /// This blocks. `secret` must be random.
    pub fn derive(passwords: &Passwords, secret: [u8; 32]) -> Self {
        let mut users =
            Self { accounts: HashMap::new(), decoy: Account::new(&secret, &[]), secret };
        for (name, password) in &passwords.0 {
            let account = Account::new(password.as_bytes(), &users.salt(name));
            users.accounts.insert(name.clone(), account);
        }
        users
    }

    /// Every name has one, and always the same, so it does not show whether there is such a user.
    pub(super) fn salt(&self, name: &str) -> Vec<u8> {
        Hash::Sha256.sign(&self.secret, name.as_bytes())
    }

    pub(super) fn check(
        &self,
        name: &str,
        knows_password: impl FnOnce(&Account) -> bool,
    ) -> Result<&Account, Failure> {
        let account = self.accounts.get(name);
        let is_right = std::hint::black_box(knows_password(account.unwrap_or(&self.decoy)));
        match account {
            Some(account) if is_right => Ok(account),
            Some(_) => Err(Failure::WrongPassword { user: name.into() }),
            None => Err(Failure::UnknownUser),
        }
    }
}

/// Whether `digest` is that of `secret`. The time taken does not show where they differ.
pub(super) fn is_digest_of(hash: Hash, secret: &[u8], digest: &[u8]) -> bool {
    let comparable = |bytes: &[u8]| CtOutput::<Sha256>::new(Sha256::digest(bytes));
    comparable(&hash.digest(secret)) == comparable(digest)
}
