package gdb

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"hilrig/firmware"
)

// Monitor runs one of the server's own commands.
func (c *Client) Monitor(command string) error {
	reply, err := c.exchange("qRcmd,"+hex.EncodeToString([]byte(command)), 3*replyTimeout)
	if err != nil {
		return fmt.Errorf("monitor %s: %w", command, err)
	}
	if text, err := hex.AppendDecode(nil, reply); err == nil {
		_, _ = c.log.Write(text) // a lost log line must not fail a flash
	}
	return nil
}

// IsQEMU reports whether the server is QEMU's own.
func (c *Client) IsQEMU() bool {
	reply, _ := c.ask("qqemu.sstepbits")
	return bytes.HasPrefix(reply, []byte("ENABLE"))
}

// Attach attaches to the first target that a Black Magic probe found, and halts it.
func (c *Client) Attach() error {
	if _, err := c.ask("vAttach;1"); err != nil {
		return fmt.Errorf("attach to the target: %w; check its power and the debug cable", err)
	}
	return nil
}

// Detach lets the target run.
func (c *Client) Detach() error {
	// Once a real GDB has used QEMU's server, that wants a process id for good.
	if err := c.do("D", replyTimeout); err != nil && c.do("D;1", replyTimeout) != nil {
		return fmt.Errorf("detach: %w", err)
	}
	return nil
}

// Kill has a Black Magic probe reset the target and let it run.
func (c *Client) Kill() error {
	if err := c.do("vKill;1", replyTimeout); err != nil {
		return fmt.Errorf("reset the target: %w", err)
	}
	return nil
}

// Machine returns the target's architecture, or "" if it is another or the
// server does not say.
func (c *Client) Machine() firmware.Machine {
	if !c.has("qXfer:features:read") {
		return ""
	}
	text, _ := c.document("features", "target.xml")
	has := func(word string) bool { return bytes.Contains(text, []byte(word)) }
	switch {
	case has("riscv:rv64"):
		return firmware.RISCV64
	case has("riscv:rv32"):
		return firmware.RISCV32
	case has("<architecture>arm"), has("org.gnu.gdb.arm."):
		return firmware.ARM
	}
	return ""
}

// Registers reads where a halted target is.
func (c *Client) Registers() (firmware.Registers, error) {
	layout, known := map[firmware.Machine]struct{ width, pc, lr int }{
		firmware.ARM: {4, 15, 14}, firmware.RISCV32: {4, 32, 1}, firmware.RISCV64: {8, 32, 1},
	}[c.Machine()]
	if !known {
		return firmware.Registers{}, errors.New("read registers: the target is neither 32-bit Arm nor RISC-V")
	}
	all, err := c.ask("g")
	if err != nil {
		return firmware.Registers{}, fmt.Errorf("read registers: %w", err)
	}
	digits := 2 * layout.width
	if len(all) < (layout.pc+1)*digits {
		return firmware.Registers{}, errors.New("read registers: the GDB server sent too few")
	}
	register := func(n int) (value uint64) {
		raw, bad := hex.AppendDecode(nil, all[n*digits:][:digits])
		if bad != nil {
			err = errors.New("read registers: the GDB server does not have them; the target may be asleep")
		}
		for _, b := range slices.Backward(raw) {
			value = value<<8 | uint64(b)
		}
		return value
	}
	registers := firmware.Registers{PC: register(layout.pc), LR: register(layout.lr)}
	return registers, err
}
