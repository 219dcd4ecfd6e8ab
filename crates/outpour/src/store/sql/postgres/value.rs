//! Values on their way to and from PostgreSQL.

use std::error::Error;

use bytes::{Bytes, BytesMut};
use jiff::Timestamp;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use crate::store::sql::statement::Value;

type Result<T> = std::result::Result<T, Box<dyn Error + Sync + Send>>;

impl Value {
    /// Its own type, and that of an array of it.
    pub(super) fn types(&self) -> (Type, Type) {
        match self {
            Self::Int(_) => (Type::INT8, Type::INT8_ARRAY),
            Self::Text(_) => (Type::TEXT, Type::TEXT_ARRAY),
            Self::Bytes(_) => (Type::BYTEA, Type::BYTEA_ARRAY),
            Self::Uuid(_) => (Type::UUID, Type::UUID_ARRAY),
            Self::Time(_) => (Type::TIMESTAMPTZ, Type::TIMESTAMPTZ_ARRAY),
        }
    }
}

impl ToSql for Value {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull> {
        match self {
            Self::Int(number) => number.to_sql(kind, out),
            Self::Text(text) => text.to_sql(kind, out),
            Self::Bytes(bytes) => bytes.as_deref().to_sql(kind, out),
            Self::Uuid(id) => id.to_sql(kind, out),
            Self::Time(time) => time.to_sql(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl FromSql<'_> for Value {
    fn from_sql(kind: &Type, raw: &[u8]) -> Result<Self> {
        Ok(match *kind {
            Type::INT8 => i64::from_sql(kind, raw)?.into(),
            Type::INT4 => i64::from(i32::from_sql(kind, raw)?).into(),
            Type::TEXT => String::from_sql(kind, raw)?.into(),
            Type::UUID => uuid::Uuid::from_sql(kind, raw)?.into(),
            Type::TIMESTAMPTZ => Timestamp::from_sql(kind, raw).ok().into(),
            _ => Bytes::copy_from_slice(raw).into(),
        })
    }

    fn from_sql_null(_: &Type) -> Result<Self> {
        Ok(Self::Int(None))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}
