package firmware

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"strings"
)

const elfMagic = elf.ELFMAG

// Machine is a processor architecture, such as "arm" or "xtensa".
type Machine string

const (
	ARM     Machine = "arm"
	RISCV32 Machine = "riscv32"
	RISCV64 Machine = "riscv64"
)

func machineOf(f *elf.File) Machine {
	switch {
	case f.Machine == elf.EM_RISCV && f.Class == elf.ELFCLASS64:
		return RISCV64
	case f.Machine == elf.EM_RISCV:
		return RISCV32
	}
	return Machine(strings.ToLower(strings.TrimPrefix(f.Machine.String(), "EM_")))
}

func parseELF(image *Image, file []byte) error {
	f, err := elf.NewFile(bytes.NewReader(file))
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the file is cut short")
	} else if err != nil {
		return err
	}
	if f.Type != elf.ET_EXEC && f.Type != elf.ET_DYN {
		return errors.New("it is not a linked program")
	}
	image.Machine = machineOf(f)
	budget := uint64(MaxBytes)
	for _, p := range f.Progs {
		if p.Type != elf.PT_LOAD || p.Filesz == 0 {
			continue
		}
		if size := uint64(len(file)); p.Off > size || p.Filesz > size-p.Off {
			return errors.New("the file is cut short")
		}
		// Each program header also costs a search of the sections.
		cost := p.Filesz + uint64(len(f.Sections))
		if cost > budget {
			return fmt.Errorf("it loads over the limit of %d MiB", MaxBytes>>20)
		}
		budget -= cost
		if err := addProgram(image, f, p, file); err != nil {
			return err
		}
	}
	return nil
}

// addProgram loads the sections that a program header covers. The header's own
// range may start lower, to take in the ELF header and page padding, and
// writing those would overwrite a bootloader below the image.
func addProgram(image *Image, f *elf.File, p *elf.Prog, file []byte) error {
	end := p.Off + p.Filesz
	if len(f.Sections) == 0 {
		image.add(0, p.Paddr, file[p.Off:end])
	}
	left := p.Filesz
	for _, s := range f.Sections {
		if s.Flags&elf.SHF_ALLOC == 0 || s.Type == elf.SHT_NOBITS || s.Offset < p.Off || s.Offset >= end {
			continue
		}
		if s.FileSize > min(end-s.Offset, left) {
			return fmt.Errorf("section %q does not fit its program header", s.Name)
		}
		left -= s.FileSize
		image.add(0, p.Paddr+s.Offset-p.Off, file[s.Offset:s.Offset+s.FileSize])
	}
	return nil
}
