//! A ticket, and the message that announces a change to one.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Status {
    #[default]
    Open,
    InProgress,
    Resolved,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Priority {
    Low,
    Medium,
    High,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ticket {
    pub title: String,
    #[serde(default)]
    pub status: Status,
    pub priority: Priority,
    pub requester_email: String,
    pub assigned_to: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Change {
    Created,
    Updated,
    Deleted,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TicketEvent {
    pub event_type: Change,
    pub ticket_id: i64,
    #[serde(flatten)]
    pub ticket: Ticket,
    /// In UTC with no offset, as `2023-10-27T10:00:00.123456`.
    pub timestamp: String,
}
