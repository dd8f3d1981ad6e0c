//! Every form that etcd's log comes in, through the real binary.

mod crashes;
mod damage;
mod exports;
mod files;
mod forms;
mod harness;
mod identity;
mod limits;
mod masking;
mod pastes;
mod properties;
mod shippers;
mod spellings;
mod times;
mod versions;
mod wrappers;
