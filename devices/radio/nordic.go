package radio

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/charmbracelet/x/ansi"

	"hilrig/devices"
	"hilrig/devices/console"
)

// Nordic is the nRF Sniffer for 802.15.4, whose firmware is a Zephyr shell.
type Nordic struct {
	wire

	mu      sync.Mutex // a tap's last check comes beside other calls
	on      *bool      // nil until it is first tuned
	channel int        // as it was last tuned

	// These are the reader's own.
	clock Clock
	said  int // the channel that the sniffer last named
}

// CheckNordicChannel reports a channel that the sniffer lacks.
func CheckNordicChannel(channel int) error {
	if channel < 11 || channel > 26 {
		return Cannot("give channel as a number from 11 to 26")
	}
	return nil
}

// OpenNordic connects to the sniffer.
func OpenNordic(ctx context.Context, dial console.Dial) (*Nordic, error) {
	n := &Nordic{clock: Clock{Wrap: 1 << 32 * time.Microsecond}}
	return n, n.connect(ctx, dial, '\n', n.take)
}

var (
	nordicFrame = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`received: +((?:[[:xdigit:]]{2}){3,127}) +power: +(-?\d{1,3}) +lqi: +(\d{1,3}) +time: +(-?\d{1,18})(?:\s|$)`)
	})
	nordicChannel = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?:^|\$)\s*(\d\d)\s*$`) })
)

func (n *Nordic) take(record []byte, arrived time.Time) {
	line := ansi.Strip(string(record))
	begun := max(strings.Count(line, "received:"), strings.Count(line, " lqi:"))
	fields := nordicFrame().FindStringSubmatch(line)
	if fields == nil {
		if said := nordicChannel().FindStringSubmatch(line); said != nil && begun == 0 {
			n.said, _ = strconv.Atoi(said[1])
			n.reply([]byte{byte(n.said)})
		}
		n.lose(begun)
		return
	}
	n.lose(begun - 1)
	dBm, _ := strconv.Atoi(fields[2])
	quality, _ := strconv.Atoi(fields[3])
	// A stamp of 0 is the firmware's for none. Older firmware prints 32 bits, with a sign.
	if stamp, _ := strconv.ParseInt(fields[4], 10, 64); stamp != 0 {
		arrived = n.clock.Map(time.Duration(uint32(stamp))*time.Microsecond, arrived)
	}
	data := appendWPANTap(nil, [3]uint32{tapChecksum, 1, 0}, [3]uint32{tapSignal, 4, math.Float32bits(float32(dBm))},
		[3]uint32{tapChannel, 3, uint32(n.said)}, [3]uint32{tapQuality, 1, uint32(min(quality, 255))})
	// The last two bytes are where the checksum was, and hold something else.
	data, _ = hex.AppendDecode(data, []byte(fields[1][:len(fields[1])-4]))
	n.heard(devices.Frame{Time: arrived, Data: data, Way: devices.Inbound})
}

// say types commands, which get no reply, and then asks for the channel.
func (n *Nordic) say(ctx context.Context, commands ...string) (channel int, err error) {
	reply, err := n.ask(ctx, []byte(strings.Join(append(commands, "channel\r\n"), "\r\n")), patience,
		"check that this is the port of an nRF Sniffer for 802.15.4, with the firmware that has a shell")
	if err != nil {
		return 0, err
	}
	return int(reply[0]), nil
}

func (n *Nordic) Tune(ctx context.Context, change devices.Tuning) (devices.Tuning, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if is(change.Monitor) { // as it always is
		change.Monitor = nil
	}
	err := Only(change, "state", "channel")
	if err == nil && change.Channel != nil {
		err = CheckNordicChannel(*change.Channel)
	}
	if err == nil && change != (devices.Tuning{}) {
		err = n.set(ctx, or(change.On, true), change.Channel)
	}
	if err != nil {
		return devices.Tuning{}, err
	}
	channel, err := n.say(ctx, "")
	if err == nil && n.on != nil && channel != n.channel {
		err = fmt.Errorf("the sniffer is on channel %d, not %d; it has restarted, or another program is using it", channel, n.channel)
	}
	return devices.Tuning{On: n.on, Channel: &channel}, err
}

// set has the sniffer name its channel while it sleeps, so that each frame gets the right one.
func (n *Nordic) set(ctx context.Context, on bool, channel *int) (err error) {
	commands := []string{"", "sleep", "shell echo off"}
	if channel != nil {
		commands = append(commands, fmt.Sprint("channel ", *channel))
	}
	if n.channel, err = n.say(ctx, commands...); err != nil {
		return err
	}
	if n.on = &on; on {
		err = n.write([]byte("receive\r\n"))
	}
	return cmp.Or(err, taken(devices.Tuning{Channel: channel}, devices.Tuning{Channel: &n.channel}))
}

func (n *Nordic) Listen(ctx context.Context) (devices.Tap, error) {
	if !is(n.on) {
		if _, err := n.Tune(ctx, devices.Tuning{On: new(true)}); err != nil {
			return nil, err
		}
	}
	return n.listen(linkWPANTap, func(ctx context.Context) error {
		_, err := n.Tune(ctx, devices.Tuning{})
		return err
	}), nil
}

func (*Nordic) Send(context.Context, []byte) error { return Cannot("a sniffer cannot send") }

// Close puts the sniffer to sleep.
func (n *Nordic) Close() error {
	if is(n.on) {
		_ = n.write([]byte("sleep\r\n")) // one that has gone is asleep enough
	}
	return n.wire.Close()
}
