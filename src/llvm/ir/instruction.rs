//! An instruction: its operands and labels, and the text around them.

use std::rc::Rc;

use super::syntax;

pub type Text = Rc<str>;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// A parameter or the result of an instruction, with its `%`.
    Local(Text),
    Constant(Text),
}

#[derive(Clone, Debug)]
pub struct Operand {
    /// `None` for a callee and a parent pad, whose types are implicit.
    pub ty: Option<Text>,
    pub value: Value,
}

/// A part of the text of an instruction.
#[derive(Clone, Debug)]
pub(super) enum Fragment {
    Text(Text),
    /// The value of the next operand.
    Operand,
    /// The next label.
    Label,
}

#[derive(Clone, Debug)]
pub struct Instruction {
    pub result: Option<Text>,
    /// The number of operands and of labels is fixed, except in a phi.
    pub operands: Vec<Operand>,
    /// The successors of a terminator, or the block of each operand of a phi.
    pub labels: Vec<Text>,
    /// The trailing `, !name !0` attachments.
    pub metadata: Text,
    pub(super) opcode: Text,
    /// For a phi, only the text before the incoming values.
    pub(super) fragments: Rc<[Fragment]>,
}

impl Operand {
    pub fn new(ty: &Text, value: Value) -> Self {
        Self {
            ty: Some(ty.clone()),
            value,
        }
    }

    pub fn get_local(&self) -> Option<&Text> {
        match &self.value {
            Value::Local(name) => Some(name),
            Value::Constant(_) => None,
        }
    }

    fn format_type(&self) -> &str {
        self.ty.as_deref().unwrap_or_default()
    }
}

impl Instruction {
    /// Creates an instruction in which each of `prefixes` precedes one of `operands`.
    fn new(opcode: &str, prefixes: &[String], operands: Vec<Operand>) -> Self {
        let mut fragments = Vec::new();
        for (index, prefix) in prefixes.iter().enumerate() {
            fragments.push(Fragment::Text(prefix.as_str().into()));
            if index < operands.len() {
                fragments.push(Fragment::Operand);
            }
        }
        Self {
            result: None,
            operands,
            labels: Vec::new(),
            metadata: Text::default(),
            opcode: opcode.into(),
            fragments: fragments.into(),
        }
    }

    pub fn create_return(value: Option<Operand>) -> Self {
        match value {
            Some(value) => Self::new(
                "ret",
                &[format!("ret {} ", value.format_type())],
                vec![value],
            ),
            None => Self::new("ret", &["ret void".into()], Vec::new()),
        }
    }

    pub fn create_branch(target: Text) -> Self {
        Self {
            labels: vec![target],
            fragments: [Fragment::Text("br label ".into()), Fragment::Label].into(),
            ..Self::new("br", &[], Vec::new())
        }
    }

    /// A store to a constant address is volatile, since a pass would otherwise delete it.
    pub fn create_store(value: Operand, address: Operand) -> Self {
        let marker = if address.get_local().is_some() {
            ""
        } else {
            "volatile "
        };
        let prefixes = [
            format!("store {marker}{} ", value.format_type()),
            format!(", {} ", address.format_type()),
        ];
        Self::new("store", &prefixes, vec![value, address])
    }

    pub fn create_load(result: Text, ty: &str, address: Operand) -> Self {
        let prefix = format!("load {ty}, {} ", address.format_type());
        Self {
            result: Some(result),
            ..Self::new("load", &[prefix], vec![address])
        }
    }

    pub fn opcode(&self) -> &str {
        &self.opcode
    }

    pub fn is_phi(&self) -> bool {
        self.opcode() == "phi"
    }

    pub fn is_terminator(&self) -> bool {
        syntax::is_terminator_opcode(self.opcode())
    }

    pub fn is_exception_pad(&self) -> bool {
        matches!(
            self.opcode(),
            "landingpad" | "catchpad" | "cleanuppad" | "catchswitch"
        )
    }

    pub fn is_debug_record(&self) -> bool {
        self.opcode.starts_with('#')
    }

    /// Whether this is a debug record, or a call of the intrinsic that preceded debug records.
    pub fn is_debug_info(&self) -> bool {
        self.is_debug_record()
            || self
                .get_callee()
                .is_some_and(|callee| callee.starts_with("@llvm.dbg."))
    }

    /// Returns the constant callee of a call.
    pub fn get_callee(&self) -> Option<&str> {
        match &self
            .operands
            .iter()
            .find(|operand| operand.ty.is_none())?
            .value
        {
            Value::Constant(callee) => Some(callee),
            Value::Local(_) => None,
        }
    }

    pub fn list_used_locals(&self) -> impl DoubleEndedIterator<Item = &Text> {
        self.operands.iter().filter_map(Operand::get_local)
    }

    /// Lists the text of the instruction without its local names and its metadata.
    pub fn list_texts(&self) -> impl Iterator<Item = &str> {
        let fragments = self.fragments.iter().filter_map(|fragment| match fragment {
            Fragment::Text(text) => Some(&**text),
            _ => None,
        });
        let constants = self
            .operands
            .iter()
            .filter_map(|operand| match &operand.value {
                Value::Constant(text) => Some(&**text),
                Value::Local(_) => None,
            });
        fragments.chain(constants)
    }

    /// Returns the `call` that corresponds to an `invoke`.
    pub fn convert_to_call(&self) -> Option<Self> {
        let label_index = self
            .fragments
            .iter()
            .position(|fragment| matches!(fragment, Fragment::Label))?;
        let mut fragments = self.fragments[..label_index].to_vec();
        if let Fragment::Text(text) = fragments.first_mut()? {
            *text = format!("call{}", text.strip_prefix("invoke")?).into();
        }
        if let Fragment::Text(text) = fragments.last_mut()? {
            *text = text.strip_suffix(" to label ")?.into();
        }
        Some(Self {
            labels: Vec::new(),
            metadata: Text::default(),
            opcode: "call".into(),
            fragments: fragments.into(),
            ..self.clone()
        })
    }

    /// Returns a `switch` with only the cases whose indexes, counted from 0, satisfy `filter`.
    pub fn retain_cases(&self, filter: impl Fn(usize) -> bool) -> Option<Self> {
        let (condition, case_values) = self.operands.split_first()?;
        let (default_label, case_labels) = self.labels.split_first()?;
        let ty = condition.format_type();
        let mut switch = Self::new(
            "switch",
            &[format!("switch {ty} ")],
            vec![condition.clone()],
        );
        switch.labels.push(default_label.clone());
        let create_text = |text: &str| Fragment::Text(text.into());
        let mut fragments = switch.fragments.to_vec();
        fragments.extend([create_text(", label "), Fragment::Label, create_text(" [")]);
        for (index, (value, label)) in case_values.iter().zip(case_labels).enumerate() {
            if filter(index) {
                fragments.extend([create_text(&format!(" {ty} ")), Fragment::Operand]);
                fragments.extend([create_text(", label "), Fragment::Label]);
                switch.operands.push(value.clone());
                switch.labels.push(label.clone());
            }
        }
        fragments.push(create_text(" ]"));
        Some(Self {
            fragments: fragments.into(),
            ..switch
        })
    }
}
