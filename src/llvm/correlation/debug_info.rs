//! The function records that `-profile-correlate=debug-info` stores in DWARF: one `__profc_*`
//! variable for each function, with its name, hash and counter count as annotations.

use gimli::{AttributeValue, DebuggingInformationEntry, Operation, RunTimeEndian, SectionId};
use object::ReadRef;

use crate::llvm::object_file::{ObjectFile, SectionError};

const DW_TAG_LLVM_ANNOTATION: gimli::DwTag = gimli::DwTag(0x6000);

type Reader<'a> = gimli::EndianSlice<'a, RunTimeEndian>;
type Unit<'a, 'data> = gimli::UnitRef<'a, Reader<'data>>;

#[derive(Debug, thiserror::Error)]
pub enum DebugInfoError {
    #[error(transparent)]
    Section(#[from] SectionError),
    #[error("its debug info is corrupt: {0}")]
    Corrupt(#[from] gimli::Error),
}

pub(super) struct AnnotatedFunction {
    pub name: Vec<u8>,
    pub hash: u64,
    pub counters_address: u64,
    pub counter_count: u64,
}

/// A counters variable whose annotations are being read.
struct CountersVariable<'data> {
    address: u64,
    name: Option<&'data [u8]>,
    hash: Option<u64>,
    counter_count: Option<u64>,
}

pub(super) fn read_functions<'a, R: ReadRef<'a>>(
    binary: &ObjectFile<'a, R>,
) -> Result<Vec<AnnotatedFunction>, DebugInfoError> {
    let sections = gimli::DwarfSections::load(|id| match id {
        SectionId::DebugAbbrev
        | SectionId::DebugAddr
        | SectionId::DebugInfo
        | SectionId::DebugLine
        | SectionId::DebugLineStr
        | SectionId::DebugStr
        | SectionId::DebugStrOffsets => binary.read_debug_section(id.name()),
        _ => Ok(Default::default()),
    })?;
    let endian = if binary.is_big_endian() {
        RunTimeEndian::Big
    } else {
        RunTimeEndian::Little
    };
    let dwarf = sections.borrow(|section| Reader::new(section, endian));
    let mut functions = Vec::new();
    let mut headers = dwarf.units();
    while let Some(header) = headers.next()? {
        read_unit(dwarf.unit(header)?.unit_ref(&dwarf), &mut functions)?;
    }
    Ok(functions)
}

fn read_unit(unit: Unit, functions: &mut Vec<AnnotatedFunction>) -> gimli::Result<()> {
    let mut variable = None;
    let mut entries = unit.entries();
    while let Some(entry) = entries.next_dfs()? {
        if entry.tag() != DW_TAG_LLVM_ANNOTATION {
            variable = read_counters_variable(unit, entry)?;
            continue;
        }
        let Some(current) = &mut variable else {
            continue;
        };
        let Some(value) = entry.attr_value(gimli::DW_AT_const_value) else {
            continue;
        };
        match read_name(unit, entry)? {
            b"Function Name" => current.name = Some(unit.attr_string(value)?.slice()),
            b"CFG Hash" => current.hash = value.udata_value(),
            b"Num Counters" => current.counter_count = value.udata_value(),
            _ => {}
        }
        if let (Some(name), Some(hash), Some(counter_count)) =
            (current.name, current.hash, current.counter_count)
        {
            let counters_address = current.address;
            functions.push(AnnotatedFunction {
                name: name.into(),
                hash,
                counters_address,
                counter_count,
            });
            variable = None;
        }
    }
    Ok(())
}

fn read_name<'data>(
    unit: Unit<'_, 'data>,
    entry: &DebuggingInformationEntry<Reader<'data>>,
) -> gimli::Result<&'data [u8]> {
    match entry.attr_value(gimli::DW_AT_name) {
        Some(name) => Ok(unit.attr_string(name)?.slice()),
        None => Ok(b""),
    }
}

fn read_counters_variable<'data>(
    unit: Unit<'_, 'data>,
    entry: &DebuggingInformationEntry<Reader<'data>>,
) -> gimli::Result<Option<CountersVariable<'data>>> {
    if entry.tag() != gimli::DW_TAG_variable
        || !entry.has_children()
        || !read_name(unit, entry)?.starts_with(b"__profc_")
    {
        return Ok(None);
    }
    let Some(AttributeValue::Exprloc(location)) = entry.attr_value(gimli::DW_AT_location) else {
        return Ok(None);
    };
    let address = match location.operations(unit.encoding()).next()? {
        Some(Operation::Address { address }) => address,
        Some(Operation::AddressIndex { index }) => unit.address(index)?,
        _ => return Ok(None),
    };
    Ok(Some(CountersVariable {
        address,
        name: None,
        hash: None,
        counter_count: None,
    }))
}
