//! Who may connect, and what each may then do.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use sha2::{Digest as _, Sha256};
use subtle::ConstantTimeEq;

use super::user::{Secret, User};
use crate::net::Credentials;
use crate::router::Permissions;

/// Secrets are compared as digests, which all have one length.
type Digest = [u8; 32];

/// What a connection gave to be admitted.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Login {
    None,
    Token(Secret),
    User { name: String, password: Secret },
}

/// Who a connection is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Identity {
    Anonymous,
    Token,
    User(String),
}

/// What a token or a password is checked against.
struct SecretHash {
    bcrypt_hash: Option<String>,
    /// For a hash: set once a client has given the right secret, so that a storm of reconnections
    /// costs one bcrypt check.
    digest: OnceLock<Digest>,
}

pub(crate) enum Decision {
    Admit(Identity),
    Refuse,
    /// Only bcrypt can decide.
    Check(BcryptCheck),
}

pub(crate) struct BcryptCheck {
    stored: Arc<SecretHash>,
    offered: Secret,
    /// False for the decoy, with which a user is refused whatever the check says.
    is_known: bool,
    /// A refusal takes as long as a check of this cost.
    refusal_cost: u32,
}

pub(crate) struct Access {
    token: Option<Arc<SecretHash>>,
    users: HashMap<String, (Arc<SecretHash>, Permissions)>,
    /// The costliest hash. Every refusal takes as long as checking it, so that timing does not
    /// reveal which users exist.
    decoy: Option<Arc<SecretHash>>,
    no_permissions: Permissions,
}

impl Login {
    /// From the fields of a `CONNECT`.
    pub(crate) fn new(user: Option<&str>, password: Option<&str>, token: Option<&str>) -> Self {
        match (user, password, token) {
            (Some(name), Some(password), _) if !name.is_empty() => {
                Self::User { name: name.to_owned(), password: Secret(password.to_owned()) }
            }
            (.., Some(token)) => Self::Token(Secret(token.to_owned())),
            _ => Self::None,
        }
    }

    pub(crate) fn user(&self) -> Option<&str> {
        if let Self::User { name, .. } = self { Some(name) } else { None }
    }

    pub(crate) fn secret(&self) -> Option<&str> {
        match self {
            Self::None => None,
            Self::Token(secret) | Self::User { password: secret, .. } => Some(&secret.0),
        }
    }
}

impl From<&Credentials> for Login {
    fn from(credentials: &Credentials) -> Self {
        match credentials {
            Credentials::None => Self::None,
            Credentials::Token(token) => Self::new(None, None, Some(token)),
            Credentials::User { name, password } => Self::new(Some(name), Some(password), None),
        }
    }
}

impl Access {
    /// The error says what is wrong with the settings, without quoting a secret.
    pub(crate) fn new(token: Option<&Secret>, users: &[User]) -> Result<Self, String> {
        let token = token
            .map(|token| SecretHash::new(token).map_err(|cause| format!("the token {cause}")))
            .transpose()?;
        let mut by_name = HashMap::new();
        for user @ User { name, password, .. } in users {
            let stored = SecretHash::new(password)
                .map_err(|cause| format!("the password of user {name:?} {cause}"))?;
            let permissions =
                user.permissions().map_err(|cause| format!("user {name:?}: {cause}"))?;
            if name.is_empty() || by_name.insert(name.clone(), (stored, permissions)).is_some() {
                return Err(format!(
                    "the user name {name:?} is empty or given twice; give each user its own"
                ));
            }
        }
        let costliest =
            by_name.values().map(|(stored, _)| stored).max_by_key(|stored| stored.cost());
        let hash = costliest.and_then(|stored| stored.bcrypt_hash.clone());
        let decoy = hash
            .map(|hash| Arc::new(SecretHash { bcrypt_hash: Some(hash), digest: OnceLock::new() }));
        let nobody = User::new("", "").allow_publish([]).allow_subscribe([]);
        let no_permissions = nobody.permissions().map_err(|full| full.to_string())?;
        Ok(Self { token, users: by_name, decoy, no_permissions })
    }

    /// Goes on remembering the right passwords of hashes that have not changed.
    pub(crate) fn inherit(&mut self, old: &Self) {
        let users = self.users.iter_mut();
        let users = users.filter_map(|(name, (stored, _))| Some((stored, &old.users.get(name)?.0)));
        for (stored, old) in users.chain(self.token.iter_mut().zip(&old.token)) {
            if stored.bcrypt_hash.is_some() && stored.bcrypt_hash == old.bcrypt_hash {
                *stored = Arc::clone(old);
            }
        }
    }

    pub(crate) fn is_required(&self) -> bool {
        self.token.is_some() || !self.users.is_empty()
    }

    /// Never slow: what needs bcrypt is handed back.
    pub(crate) fn decide(&self, login: &Login) -> Decision {
        if !self.is_required() {
            return Decision::Admit(Identity::Anonymous);
        }
        let (stored, decoy, offered, identity) = match login {
            Login::User { name, password } => {
                let stored = self.users.get(name).map(|(stored, _)| stored);
                (stored, self.decoy.as_ref(), password, Identity::User(name.clone()))
            }
            Login::Token(token) => (self.token.as_ref(), None, token, Identity::Token),
            Login::None => return Decision::Refuse,
        };
        if stored.is_some_and(|stored| stored.matches_digest(&offered.0)) {
            return Decision::Admit(identity);
        }
        let hashed = stored.filter(|stored| stored.bcrypt_hash.is_some());
        let Some(stored) = hashed.or(decoy) else { return Decision::Refuse };
        Decision::Check(BcryptCheck {
            stored: Arc::clone(stored),
            offered: offered.clone(),
            is_known: hashed.is_some(),
            refusal_cost: decoy.and_then(|decoy| decoy.cost()).unwrap_or_default(),
        })
    }

    pub(crate) fn permissions_of(&self, user: &str) -> Option<Permissions> {
        self.users.get(user).map(|(_, permissions)| permissions.clone())
    }

    /// Someone whom a reload has removed may do nothing.
    pub(crate) fn permissions(&self, identity: &Identity) -> Permissions {
        let permissions = match identity {
            _ if !self.is_required() => Some(Permissions::default()),
            Identity::Anonymous => None,
            Identity::Token => self.token.as_ref().map(|_| Permissions::default()),
            Identity::User(name) => self.permissions_of(name),
        };
        permissions.unwrap_or_else(|| self.no_permissions())
    }

    pub(crate) fn no_permissions(&self) -> Permissions {
        self.no_permissions.clone()
    }
}

impl SecretHash {
    fn new(secret: &Secret) -> Result<Arc<Self>, &'static str> {
        let (text, is_hash) = (&secret.0, secret.is_hash());
        let is_well_formed = || {
            text.parse::<bcrypt::HashParts>()
                .is_ok_and(|parts| (4..=31).contains(&parts.get_cost()))
        };
        if text.is_empty() {
            return Err("is empty; give one");
        }
        if is_hash && !is_well_formed() {
            return Err(
                "begins as a bcrypt hash does, but is not one; copy all of its 60 characters",
            );
        }
        let digest =
            if is_hash { OnceLock::new() } else { OnceLock::from(sha256(text.as_bytes())) };
        Ok(Arc::new(Self { bcrypt_hash: is_hash.then(|| text.clone()), digest }))
    }

    /// `None` for plain text.
    fn cost(&self) -> Option<u32> {
        Some(self.bcrypt_hash.as_ref()?.parse::<bcrypt::HashParts>().ok()?.get_cost())
    }

    /// bcrypt repeats a secret and its NUL to fill 72 bytes, and ignores the rest. Digesting those
    /// bytes gives one digest to every secret that bcrypt accepts.
    fn digest_of(&self, offered: &str) -> Digest {
        match self.bcrypt_hash {
            Some(_) => sha256(&offered.bytes().chain([0]).cycle().take(72).collect::<Vec<_>>()),
            None => sha256(offered.as_bytes()),
        }
    }

    fn matches_digest(&self, offered: &str) -> bool {
        self.digest.get().is_some_and(|known| known.ct_eq(&self.digest_of(offered)).into())
    }
}

impl BcryptCheck {
    /// Whether another check has since shown that the secret is right.
    pub(crate) fn is_right(&self) -> bool {
        self.is_known && self.stored.matches_digest(&self.offered.0)
    }

    /// Whether the check is bound to fail, and serves only to take as long as any other.
    pub(crate) fn is_wrong(&self) -> bool {
        !self.is_known || self.stored.digest.get().is_some() && !self.is_right()
    }

    /// Whether the secret is right, in which case [`Access::decide`] knows it from now on. Takes as
    /// long as the hash's cost says: a quarter of a second, at the usual 12.
    pub(crate) fn run(self) -> bool {
        let Self { stored, offered: Secret(offered), is_known, refusal_cost } = self;
        let verify = |hash: &String| bcrypt::verify(&offered, hash).unwrap_or(false);
        let is_right = (stored.matches_digest(&offered)
            || stored.bcrypt_hash.as_ref().is_some_and(verify))
            && is_known;
        if is_right {
            stored.digest.get_or_init(|| stored.digest_of(&offered));
        } else {
            // Each cost takes twice as long as the one before, so these make up the difference.
            for cost in stored.cost().unwrap_or(refusal_cost)..refusal_cost {
                _ = std::hint::black_box(bcrypt::hash_with_salt(&offered, cost, [0; 16]));
            }
        }
        is_right
    }
}

fn sha256(secret: &[u8]) -> Digest {
    Sha256::digest(secret).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_refusal_of_a_user_has_the_highest_cost() {
        let hashed = |name, cost| User::new(name, bcrypt::hash("right", cost).unwrap());
        let users = [hashed("cheap", 4), hashed("costly", 5), User::new("plain", "right")];
        let access = Access::new(None, &users).unwrap();
        for name in ["cheap", "costly", "plain", "unknown"] {
            let login = Login::new(Some(name), Some("wrong"), None);
            let Decision::Check(check) = access.decide(&login) else { panic!("{name}") };
            assert_eq!((check.refusal_cost, check.run()), (5, false), "{name}");
        }
    }
}
