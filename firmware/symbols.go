package firmware

import (
	"debug/dwarf"
	"debug/elf"
	"fmt"
	"path"
	"slices"
	"strings"
)

// Frame is a place in the source. File and Line are empty without DWARF.
type Frame struct {
	Function string `json:"function"`
	File     string `json:"file,omitempty"`
	Line     int    `json:"line,omitempty"`
}

func (f Frame) String() string {
	if f.Line == 0 {
		return f.Function
	}
	return fmt.Sprintf("%s (%s:%d)", f.Function, path.Base(f.File), f.Line)
}

// Registers say where a processor was. LR is the return address (ra on
// RISC-V), or 0 if that is unknown.
type Registers struct{ PC, LR uint64 }

// Symbols names the places in one ELF file.
type Symbols struct {
	thumb     bool // bit 0 of a code address is a mode, not part of the address
	functions []elf.Symbol
	debug     *dwarf.Data // nil in a file without DWARF
}

// ReadSymbols reads an ELF file's symbol table and DWARF. It may have neither.
func ReadSymbols(path string) (*Symbols, error) {
	f, err := elf.Open(path)
	if err != nil {
		return nil, fmt.Errorf("%s: read symbols: %w", path, err)
	}
	defer f.Close()
	s := &Symbols{thumb: f.Machine == elf.EM_ARM}
	table, _ := f.Symbols()
	for _, symbol := range table {
		if elf.ST_TYPE(symbol.Info) == elf.STT_FUNC && int(symbol.Section) < len(f.Sections) && symbol.Section != elf.SHN_UNDEF {
			symbol.Value = s.code(symbol.Value)
			if symbol.Size == 0 { // as in assembly: it reaches to the next one
				section := f.Sections[symbol.Section]
				symbol.Size = section.Addr + section.Size - symbol.Value
			}
			s.functions = append(s.functions, symbol)
		}
	}
	if f.Section(".debug_info") != nil {
		if s.debug, err = f.DWARF(); err != nil {
			return nil, fmt.Errorf("%s: read DWARF: %w", path, err)
		}
	}
	return s, nil
}

func (s *Symbols) code(address uint64) uint64 {
	if s.thumb {
		return address &^ 1
	}
	return address
}

// Lookup returns the frames at an address, from the innermost inlined function
// outward, or none if the address is not in any function.
func (s *Symbols) Lookup(address uint64) []Frame {
	address = s.code(address)
	var nearest *elf.Symbol
	for i := range s.functions {
		if f := &s.functions[i]; f.Value <= address && address-f.Value < f.Size && (nearest == nil || f.Value > nearest.Value) {
			nearest = f
		}
	}
	var frames []Frame
	if s.debug != nil {
		codeAtZero := slices.ContainsFunc(s.functions, func(f elf.Symbol) bool { return f.Value == 0 })
		frames = dwarfSearch{s.debug, address, codeAtZero}.frames()
	}
	if nearest != nil {
		if len(frames) == 0 {
			frames = []Frame{{}}
		}
		if outer := &frames[len(frames)-1]; outer.Function == "" {
			outer.Function = nearest.Name
		}
	}
	return slices.DeleteFunc(frames, func(f Frame) bool { return f.Function == "" })
}

// Describe words a place, as in "fifo_put (fifo.c:41), called from main
// (main.c:12)". An address that has no name, as with nil Symbols, is in hex.
func (s *Symbols) Describe(r Registers) string {
	var here, caller []Frame
	if s != nil {
		here = s.Lookup(r.PC)
		if r.LR > 1 {
			caller = s.Lookup(s.code(r.LR) - 1) // inside the call, not after it
		}
	}
	text := fmt.Sprintf("%#08x", r.PC)
	if len(here) > 0 {
		text = joinFrames(here)
	}
	// After a function has made a call of its own, LR points back into it.
	if len(caller) > 0 && (len(here) == 0 || here[len(here)-1].Function != caller[len(caller)-1].Function) {
		text += ", called from " + joinFrames(caller)
	}
	return text
}

func joinFrames(frames []Frame) string {
	words := make([]string, len(frames))
	for i, f := range frames {
		words[i] = f.String()
	}
	return strings.Join(words, " inlined in ")
}
