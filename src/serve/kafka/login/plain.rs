//! PLAIN (RFC 4616): one message, with the password in it.

use super::Failure;
use super::scram::Hash;
use super::users::{Users, is_digest_of};

pub(super) fn check(users: &Users, message: &str) -> Result<(), Failure> {
    let [acts_for, name, password] = Vec::from_iter(message.splitn(4, '\0'))[..] else {
        return Err(Failure::Malformed("its message does not have three parts"));
    };
    if !acts_for.is_empty() && acts_for != name {
        return Err(Failure::ActsForAnother);
    }
    let password = password.as_bytes();
    users.check(name, |it| is_digest_of(Hash::Sha256, password, &it.password_digest)).map(drop)
}
