//! Finds fields in the kernel's own type information, as rustc emits no CO-RE relocations.
//!
//! A full parse takes several times the collector's memory, so this keeps only where each type
//! starts, and decodes the few that are asked for. The format is `Documentation/bpf/btf.rst`.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use bytes::{Buf, Bytes};

const MAGIC: u16 = 0xeb9f;
/// The most types that one look-up passes through, since damaged types may refer to themselves.
const MAX_STEPS: u32 = 512;

mod kind {
    pub const INT: u32 = 1;
    pub const PTR: u32 = 2;
    pub const ARRAY: u32 = 3;
    pub const STRUCT: u32 = 4;
    pub const UNION: u32 = 5;
    pub const ENUM: u32 = 6;
    pub const TYPEDEF: u32 = 8;
    pub const RESTRICT: u32 = 11;
    pub const FUNC: u32 = 12;
    pub const FUNC_PROTO: u32 = 13;
    pub const VAR: u32 = 14;
    pub const DATASEC: u32 = 15;
    pub const DECL_TAG: u32 = 17;
    pub const ENUM64: u32 = 19;
}

pub struct Btf {
    types: Bytes,
    strings: Bytes,
    /// Where each type starts in `types`; ids count from 1.
    starts: Vec<u32>,
    /// The ids of the types that were asked for.
    named: HashMap<&'static str, u32>,
}

struct Type<'a> {
    name: u32,
    kind: u32,
    /// Whether members' offsets carry a bit field's size in their top byte.
    bit_fields: bool,
    /// The type that a typedef, qualifier or pointer refers to, or the size of a struct.
    target: u32,
    rest: &'a [u8],
}

impl<'a> Type<'a> {
    /// Takes the next type off `data`.
    fn take(data: &mut &'a [u8]) -> Result<Self> {
        let (name, info, target) =
            (data.try_get_u32_ne()?, data.try_get_u32_ne()?, data.try_get_u32_ne()?);
        let (kind, items) = (info >> 24 & 0x7f, (info & 0xff_ffff) as usize);
        let size = match kind {
            kind::INT | kind::VAR | kind::DECL_TAG => 4,
            kind::ARRAY => 12,
            kind::STRUCT | kind::UNION | kind::DATASEC | kind::ENUM64 => 12 * items,
            kind::ENUM | kind::FUNC_PROTO => 8 * items,
            _ => 0,
        };
        ensure!(kind <= kind::ENUM64, "it has a type of unknown kind {kind}");
        let rest = data.split_off(..size).context("it is cut short")?;
        Ok(Self { name, kind, bit_fields: info >> 31 == 1, target, rest })
    }
}

impl Btf {
    /// Indexes `data`, for look-ups in the types `wanted`. A function is named with `()`.
    pub fn parse(data: &Bytes, wanted: &[&'static str]) -> Result<Self> {
        let mut header = &data[..];
        ensure!(header.try_get_u16_ne()? == MAGIC, "it is not BTF");
        header.try_get_u16_ne()?;
        let header_size = header.try_get_u32_ne()? as usize;
        let mut section = || -> Result<Bytes> {
            let start = header_size + header.try_get_u32_ne()? as usize;
            let end = start + header.try_get_u32_ne()? as usize;
            ensure!(end <= data.len(), "it is cut short");
            Ok(data.slice(start..end))
        };
        let mut btf = Self {
            types: section()?,
            strings: section()?,
            starts: Vec::new(),
            named: HashMap::new(),
        };

        let (functions, types): (Vec<&str>, Vec<&str>) =
            wanted.iter().partition(|name| name.ends_with("()"));
        let mut rest = &btf.types[..];
        while !rest.is_empty() {
            btf.starts.push(u32::try_from(btf.types.len() - rest.len())?);
            let found = Type::take(&mut rest)?;
            let (wanted, suffix) = match found.kind {
                kind::STRUCT | kind::UNION | kind::ENUM | kind::TYPEDEF => (&types, 0),
                kind::FUNC => (&functions, 2),
                _ => continue,
            };
            let matches = |name: &&&str| btf.is_named(found.name, &name[..name.len() - suffix]);
            if let Some(name) = wanted.iter().find(matches) {
                btf.named.entry(name).or_insert(u32::try_from(btf.starts.len())?);
            }
        }
        Ok(btf)
    }

    /// The offset in bits of `path`, such as `task_struct.se.cfs_rq`.
    pub fn bit_offset(&self, path: &str) -> Option<u32> {
        let mut names = path.split('.');
        let root = *self.named.get(names.next()?)?;
        let (offset, _) = names.try_fold((0, root), |(offset, id), name| {
            let (inner, id) = self.member(id, name, &mut 0)?;
            Some((inner.checked_add(offset)?, id))
        })?;
        Some(offset)
    }

    /// Frees everything except the ids of the types that were asked for.
    pub fn into_ids(self) -> Ids {
        Ids(self.named)
    }

    pub fn size(&self, name: &str) -> Option<u32> {
        Some(self.resolve(*self.named.get(name)?)?.target)
    }

    /// The number of parameters of the function that the typedef `name` points to.
    pub fn parameters(&self, name: &str) -> Option<usize> {
        let pointer = self.resolve(*self.named.get(name)?)?;
        Some(self.resolve(pointer.target)?.rest.len() / 8)
    }

    pub fn enumerator(&self, enumeration: &str, name: &str) -> Option<u32> {
        self.resolve(*self.named.get(enumeration)?)?
            .rest
            .chunks_exact(8)
            .find_map(|mut item| self.is_named(item.get_u32_ne(), name).then(|| item.get_u32_ne()))
    }

    /// A member's offset and type. Enterprise kernels wrap members in anonymous unions.
    fn member(&self, id: u32, name: &str, steps: &mut u32) -> Option<(u32, u32)> {
        *steps = Some(*steps + 1).filter(|steps| *steps <= MAX_STEPS)?;
        let parent =
            self.resolve(id).filter(|parent| matches!(parent.kind, kind::STRUCT | kind::UNION))?;
        parent.rest.chunks_exact(12).find_map(|mut member| {
            let (member_name, id, offset) =
                (member.get_u32_ne(), member.get_u32_ne(), member.get_u32_ne());
            let offset = if parent.bit_fields { offset & 0xff_ffff } else { offset };
            if member_name == 0 {
                let (inner, id) = self.member(id, name, steps)?;
                Some((inner.checked_add(offset)?, id))
            } else {
                self.is_named(member_name, name).then_some((offset, id))
            }
        })
    }

    /// The type behind any typedefs and qualifiers.
    fn resolve(&self, mut id: u32) -> Option<Type<'_>> {
        for _ in 0..MAX_STEPS {
            let start = *self.starts.get(id.checked_sub(1)? as usize)?;
            let found = Type::take(&mut &self.types[start as usize..]).ok()?;
            if !(kind::TYPEDEF..=kind::RESTRICT).contains(&found.kind) {
                return Some(found);
            }
            id = found.target;
        }
        None
    }

    fn is_named(&self, offset: u32, name: &str) -> bool {
        let rest =
            self.strings.get(offset as usize..).and_then(|text| text.strip_prefix(name.as_bytes()));
        rest.is_some_and(|rest| rest.first() == Some(&0))
    }
}

pub struct Ids(HashMap<&'static str, u32>);

impl Ids {
    /// Builds BTF that has only the typedef `name`, under its id in the kernel. A loader that wants
    /// just that id can be given this, and need not parse the kernel's whole BTF.
    pub fn typedef(&self, name: &str) -> Option<Vec<u8>> {
        Self::excerpt(name, *self.0.get(name)?, kind::TYPEDEF)
    }

    /// Like [`Self::typedef`], for a function.
    pub fn function(&self, name: &str) -> Option<Vec<u8>> {
        Self::excerpt(name, *self.0.get(&*format!("{name}()"))?, kind::FUNC)
    }

    fn excerpt(name: &str, id: u32, type_kind: u32) -> Option<Vec<u8>> {
        let strings = [b"\0", name.as_bytes(), b"\0"].concat();
        let strings_size = u32::try_from(strings.len()).ok()?;
        let header = [1 << 16 | u32::from(MAGIC), 24, 0, 12 * id, 12 * id, strings_size];
        let fillers = (1..id).flat_map(|_| [0, kind::PTR << 24, 0]);
        let words = header.into_iter().chain(fillers).chain([1, type_kind << 24, 0]);
        Some(words.flat_map(u32::to_ne_bytes).chain(strings).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `struct task { int pid; union { int old; int state; }; int iowait: 1; }` as BTF.
    fn wrapped_field() -> Vec<u8> {
        let strings = b"\0int\0task\0pid\0old\0state\0iowait\0";
        #[rustfmt::skip]
        let types: [u32; 25] = [
            1, kind::INT << 24, 4, 32,
            0, kind::UNION << 24 | 2, 4, /**/ 14, 1, 0, /**/ 18, 1, 0,
            5, 1 << 31 | kind::STRUCT << 24 | 3, 12, /**/ 10, 1, 0, /**/ 0, 2, 32, /**/ 24, 1, (1 << 24) + 67,
        ];
        let header: [u32; 6] = [1 << 16 | u32::from(MAGIC), 24, 0, 100, 100, 31];
        [bytemuck::cast_slice(&header), bytemuck::cast_slice(&types), &strings[..]].concat()
    }

    #[test]
    fn finds_members_inside_anonymous_unions_and_bit_fields() {
        let btf = Btf::parse(&wrapped_field().into(), &["task"]).unwrap();
        assert_eq!(btf.bit_offset("task.state"), Some(32));
        assert_eq!(btf.bit_offset("task.iowait"), Some(67));
        assert_eq!(btf.bit_offset("task.stat"), None);
    }

    #[test]
    fn refuses_every_truncation() {
        let whole = wrapped_field();
        for length in 0..whole.len() {
            assert!(Btf::parse(&whole[..length].to_vec().into(), &["task"]).is_err());
        }
    }
}
