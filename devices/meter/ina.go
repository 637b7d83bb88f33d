package meter

import (
	"context"
	"encoding/binary"
	"fmt"
	"time"

	"periph.io/x/conn/v3/i2c"

	"hilrig/devices"
	"hilrig/devices/console"
)

// Chip is a kind of current monitor.
type Chip struct {
	Name string
	// config converts the shunt and the bus in turn, for ever, which takes cycle.
	config uint16
	cycle  time.Duration
	// Volts for each count, and the shunt's count at the end of its range.
	shuntStep, busStep float64
	busShift           int
	full               int
	// die is the top of register FF, or 0 for a chip that has none.
	die uint16
}

// The chips that INA drives.
var (
	INA219 = Chip{"INA219", 0x399f, 1200 * time.Microsecond, 10e-6, 4e-3, 3, 32000, 0}
	INA226 = Chip{"INA226", 0x4127, 2500 * time.Microsecond, 2.5e-6, 1.25e-3, 0, 32767, 0x226}
)

const (
	configRegister = 0
	shuntRegister  = 1
	busRegister    = 2
	dieRegister    = 0xff
)

// INA is a current monitor across a shunt. It divides the shunt's voltage itself,
// because the chip's own current register reads 0 after a brown-out.
type INA struct {
	Chip
	Bus     i2c.BusCloser
	Address uint16
	Ohms    float64

	next time.Time // of the next fresh conversion; zero until the chip is set up
}

func (m *INA) register(number byte) (uint16, error) {
	var value [2]byte
	if err := m.Bus.Tx(m.Address, []byte{number}, value[:]); err != nil {
		return 0, fmt.Errorf("no answer from an %s at %#x on %s (%w); check its wiring and its address", m.Name, m.Address, m.Bus, err)
	}
	return binary.BigEndian.Uint16(value[:]), nil
}

// Probe checks that the chip answers and is of this kind, and changes nothing.
// The wrong kind would give figures that are out by a factor of four.
func (m *INA) Probe() error {
	if _, err := m.register(configRegister); err != nil {
		return err
	}
	die, _ := m.register(dieRegister) // an INA219 has no such register, and may say so
	switch die >>= 4; {
	case m.die == 0 && die == INA226.die:
		return fmt.Errorf("the chip at %#x is an INA226; give it the driver ina226", m.Address)
	case m.die != 0 && die != m.die:
		return fmt.Errorf("the chip at %#x is no %s (its id is %#x); check the driver and the address", m.Address, m.Name, die)
	}
	return nil
}

func (m *INA) setUp() error {
	if err := m.Probe(); err != nil {
		return err
	}
	if err := m.Bus.Tx(m.Address, binary.BigEndian.AppendUint16([]byte{configRegister}, m.config), nil); err != nil {
		return fmt.Errorf("set up the %s: %w", m.Name, err)
	}
	got, err := m.register(configRegister)
	if err == nil && got != m.config {
		err = fmt.Errorf("the chip at %#x is no %s: it keeps the setting %#x as %#x", m.Address, m.Name, m.config, got)
	}
	return err
}

func (m *INA) Read(ctx context.Context) (devices.Reading, error) {
	if m.next.IsZero() {
		if err := m.setUp(); err != nil {
			return devices.Reading{}, err
		}
		m.next = time.Now().Add(m.cycle)
	}
	if console.Pause(ctx, time.Until(m.next)); ctx.Err() != nil {
		return devices.Reading{}, context.Cause(ctx)
	}
	now := time.Now()
	m.next = now.Add(m.cycle)
	shunt, err := m.register(shuntRegister)
	if err != nil {
		return devices.Reading{}, err
	}
	bus, err := m.register(busRegister)
	count := int(int16(shunt))
	if err == nil && max(count, -count) >= m.full {
		err = fmt.Errorf("the current is beyond the %.3g A that an %s can measure across %g ohms; fit a smaller shunt", float64(m.full)*m.shuntStep/m.Ohms, m.Name, m.Ohms)
	}
	return devices.Reading{Time: now, Amps: float64(count) * m.shuntStep / m.Ohms, Volts: float64(bus>>m.busShift) * m.busStep}, err
}

func (m *INA) Close() error { return m.Bus.Close() }
