//! Who may connect, and what each may do: users, passwords and certificates, for clients and links.

mod access;
mod admission;
mod authenticator;
mod links;
mod pages;
mod passwords;
mod security;
mod throttle;
mod user;

pub(crate) use self::access::{Access, BcryptCheck, Decision, Identity, Login};
pub(crate) use self::admission::{Admission, Origin, Revocation};
pub(crate) use self::authenticator::{Authenticator, Outcome, PendingLogin, THROTTLED};
pub(crate) use self::links::{LinkSecurity, Port, PortSettings};
pub(crate) use self::pages::{AllowedPages, Page};
pub(crate) use self::passwords::PasswordChecker;
pub(crate) use self::security::{Listener, Security, SharedSecurity};
pub(crate) use self::user::Secret;
pub use self::user::User;
