//! Lays out one function, choosing the shortest form of every jump.

/// A place in the code that stays valid while jumps before it grow.
#[derive(Clone, Copy, Default)]
pub(super) struct Position {
    fixed_bytes: u32,
    flexibles: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Label(usize);

/// The low four bits of a conditional jump's opcode.
#[derive(Clone, Copy)]
pub(super) struct Condition(pub u8);

impl Condition {
    pub(super) const BELOW: Self = Self(2);
    pub(super) const NOT_BELOW: Self = Self(3);
    pub(super) const ZERO: Self = Self(4);
    pub(super) const NOT_ZERO: Self = Self(5);
}

/// What a 32-bit displacement refers to.
#[derive(Clone, Copy)]
pub(super) enum Target {
    Label(Label),
    Address(u64),
    /// The copy of the function at this address, or the address itself if it was not moved.
    Function(u64),
    /// An offset into the new data.
    Data(u32),
}

/// A displacement, and how many bytes of its instruction follow it.
pub(super) struct Reference<At> {
    pub at: At,
    pub trailing: u8,
    pub target: Target,
}

pub(super) const CACHE_LINE: u32 = 64;

enum Flexible {
    Jump(Option<Condition>, Label),
    Align(u32),
    /// Padding, if this many bytes would otherwise cross a cache line.
    OneLine(u32),
}

#[derive(Default)]
pub(super) struct Assembler {
    bytes: Vec<u8>,
    /// Each with its offset in `bytes` and its current size.
    flexibles: Vec<(u32, Flexible, u32)>,
    /// The total size of the flexibles before each one, and of all.
    growth: Vec<u32>,
    labels: Vec<Position>,
    references: Vec<Reference<Position>>,
}

impl Assembler {
    pub(super) fn position(&self) -> Position {
        Position { fixed_bytes: self.bytes.len() as u32, flexibles: self.flexibles.len() as u32 }
    }

    pub(super) fn label(&mut self) -> Label {
        self.labels.push(Position::default());
        Label(self.labels.len() - 1)
    }

    pub(super) fn bind(&mut self, label: Label) {
        self.labels[label.0] = self.position();
    }

    pub(super) fn emit(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// Emits an instruction with a displacement between two runs of bytes.
    pub(super) fn emit_relative(&mut self, before: &[u8], target: Target, after: &[u8]) {
        self.emit(before);
        self.references.push(Reference {
            at: self.position(),
            trailing: after.len() as u8,
            target,
        });
        self.emit(&[0; 4]);
        self.emit(after);
    }

    pub(super) fn jump(&mut self, condition: Option<Condition>, label: Label) {
        self.flexibles.push((self.bytes.len() as u32, Flexible::Jump(condition, label), 2));
    }

    pub(super) fn jump_far(&mut self, condition: Option<Condition>, target: Target) {
        match condition {
            Some(Condition(code)) => self.emit_relative(&[0x0f, 0x80 | code], target, &[]),
            None => self.emit_relative(&[0xe9], target, &[]),
        }
    }

    pub(super) fn align(&mut self, boundary: u32) {
        self.flexibles.push((self.bytes.len() as u32, Flexible::Align(boundary), 0));
    }

    pub(super) fn keep_in_one_line(&mut self, len: u32) {
        self.flexibles.push((self.bytes.len() as u32, Flexible::OneLine(len), 0));
    }

    /// The offset of a position from the function's start. Valid after `finish`.
    pub(super) fn offset(&self, position: Position) -> u32 {
        position.fixed_bytes + self.growth[position.flexibles as usize]
    }

    pub(super) fn offset_of(&self, label: Label) -> u32 {
        self.offset(self.labels[label.0])
    }

    /// Appends the function to `code`, and to `unresolved` its references to anything outside it.
    pub(super) fn finish(&mut self, code: &mut Vec<u8>, unresolved: &mut Vec<Reference<usize>>) {
        let start = code.len();
        while self.relax(start as u32) {}
        let mut copied = 0;
        for &(at, ref flexible, size) in &self.flexibles {
            code.extend_from_slice(&self.bytes[copied..at as usize]);
            copied = at as usize;
            let &Flexible::Jump(condition, label) = flexible else {
                push_nops(code, size as usize);
                continue;
            };
            let distance = self.offset_of(label).wrapping_sub((code.len() - start) as u32 + size);
            match (condition, size) {
                (Some(Condition(condition)), 2) => code.push(0x70 | condition),
                (Some(Condition(condition)), _) => code.extend([0x0f, 0x80 | condition]),
                (None, 2) => code.push(0xeb),
                (None, _) => code.push(0xe9),
            }
            code.extend(&distance.to_le_bytes()[..if size == 2 { 1 } else { 4 }]);
        }
        code.extend_from_slice(&self.bytes[copied..]);
        for &Reference { at, trailing, target } in &self.references {
            let at = self.offset(at);
            if let Target::Label(label) = target {
                let distance = self.offset_of(label).wrapping_sub(at + 4 + u32::from(trailing));
                code[start + at as usize..][..4].copy_from_slice(&distance.to_le_bytes());
            } else {
                unresolved.push(Reference { at: start + at as usize, trailing, target });
            }
        }
    }

    /// Lays everything out and lengthens the jumps that fall short. Returns whether any did.
    fn relax(&mut self, start: u32) -> bool {
        self.growth.clear();
        let mut total = 0;
        for (at, flexible, size) in &mut self.flexibles {
            self.growth.push(total);
            let padding_to = |boundary| start.wrapping_add(*at + total).wrapping_neg() % boundary;
            match *flexible {
                Flexible::Align(boundary) => *size = padding_to(boundary),
                Flexible::OneLine(len) if padding_to(CACHE_LINE) < len => {
                    *size = padding_to(CACHE_LINE)
                }
                Flexible::OneLine(_) => *size = 0,
                Flexible::Jump(..) => {}
            }
            total += *size;
        }
        self.growth.push(total);
        let mut grew = false;
        for index in 0..self.flexibles.len() {
            if let (at, Flexible::Jump(condition, label), 2) = self.flexibles[index] {
                let distance = self.offset_of(label).wrapping_sub(at + self.growth[index + 1]);
                if i8::try_from(distance as i32).is_err() {
                    self.flexibles[index].2 = if condition.is_some() { 6 } else { 5 };
                    grew = true;
                }
            }
        }
        grew
    }
}

fn push_nops(code: &mut Vec<u8>, mut size: usize) {
    const NOPS: [&[u8]; 10] = [
        &[0x90],
        &[0x66, 0x90],
        &[0x0f, 0x1f, 0x00],
        &[0x0f, 0x1f, 0x40, 0],
        &[0x0f, 0x1f, 0x44, 0, 0],
        &[0x66, 0x0f, 0x1f, 0x44, 0, 0],
        &[0x0f, 0x1f, 0x80, 0, 0, 0, 0],
        &[0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
        &[0x66, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
        &[0x66, 0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
    ];
    while size > 0 {
        let nop = NOPS[size.min(NOPS.len()) - 1];
        code.extend(nop);
        size -= nop.len();
    }
}
