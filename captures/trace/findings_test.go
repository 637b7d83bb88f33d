package trace

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"hilrig/captures/packet"
	"hilrig/captures/pcap"
	"hilrig/devices"
	"hilrig/fixtures/frames"
)

const receiver = "10.0.0.2"

func join() []byte { return frames.Report(receiver, packet.ToExclude, feed) }

func answer() []byte { return frames.Report(receiver, packet.IsExclude, feed) }

func query() []byte { return frames.Query("10.0.0.254", 125) }

func oldQuery() []byte { return frames.Old("10.0.0.254", "224.0.0.1", 0x11, "0.0.0.0") }

func oldReport(host string) []byte { return frames.Old(host, feed, 0x16, feed) }

// addressProbe is what the receiver sends as its link comes up.
func addressProbe() []byte {
	frame := frames.IP("::", "ff02::1:ff00:2", layers.IPProtocolICMPv6, gopacket.Payload{135, 8: 0xfe, 0x80, 23: 2})
	frame[11] = 2
	return frame
}

func gratuitousARP() []byte {
	return slices.Concat(join()[:12], []byte{8, 6, 0, 1, 8, 0, 6, 4, 0, 1, 2, 0, 0, 0, 0, 2, 10, 0, 0, 2, 0, 0, 0, 0, 0, 0, 10, 0, 0, 2})
}

// story is ten minutes on eth0, in seconds.
type story struct{ *frames.File }

func (s story) at(frame []byte, seconds ...float64) {
	for _, at := range seconds {
		s.Add(0, time.Duration(at*1e9), frame)
	}
}

func (s story) stream(index, from, to int) {
	for n := 5 * from; n < 5*to; n++ {
		s.Add(index, time.Duration(n)*200*ms+ms, udp([]byte("data")))
	}
}

func (s story) queries(frame []byte) { s.at(frame, 10, 135, 260, 385, 510) }

func (s story) answers(frame []byte) { s.at(frame, 15, 144, 261, 390, 512) }

func (s story) healthy() {
	s.at(join(), 0, 0.5)
	s.queries(query())
	s.answers(answer())
}

func (s story) say(line string, at time.Duration) { s.Add(2, at, pcap.AppendText(nil, []byte(line))) }

func changed(frame []byte, at int, value byte) []byte { frame[at] = value; return frame }

func stories() map[string]func(story) {
	return map[string]func(story){
		": healthy":              func(s story) { s.healthy(); s.stream(0, 0, 600) },
		": the sender stops":     func(s story) { s.healthy(); s.stream(0, 0, 300) },
		": the sender pauses":    func(s story) { s.healthy(); s.stream(0, 0, 200); s.stream(0, 300, 600) },
		": one answer is missed": func(s story) { s.at(join(), 0); s.queries(query()); s.at(answer(), 15, 261, 390, 512) },
		": a leave stops the stream": func(s story) {
			s.at(join(), 0)
			s.queries(query())
			s.at(answer(), 15)
			s.at(frames.Report(receiver, packet.ToInclude, feed), 100)
			s.stream(0, 0, 102)
		},
		": one old host answers for two": func(s story) {
			s.at(oldReport("10.0.0.3"), 0)
			s.queries(oldQuery())
			s.answers(oldReport(receiver))
		},
		": too short to miss a querier":   func(s story) { s.at(join(), 500) },
		": link-local groups need none":   func(s story) { s.at(frames.Report("fe80::2", packet.ToExclude, "ff02::fb"), 0) },
		": a filter hid the queries":      func(s story) { s.at(join(), 0); s.Interfaces[0].Filter = "src 10.0.0.2" },
		": only the answers are mirrored": func(s story) { s.at(join(), 0); s.answers(answer()) },
		": a rejoin after a flap":         func(s story) { s.healthy(); s.at(addressProbe(), 50); s.at(join(), 51) },
		": a routine announcement":        func(s story) { s.healthy(); s.stream(0, 0, 600); s.at(gratuitousARP(), 50) },

		": a bystander overhears a join": func(s story) {
			s.AddGoing(devices.Outbound, 0, 550*sec, join())
			s.AddGoing(devices.Inbound, 1, 550*sec, join())
			s.stream(0, 500, 600)
		},

		"membership_expired: while the stream goes on":       func(s story) { s.at(join(), 500); s.stream(0, 500, 530); s.stream(1, 400, 600) },
		"not_forwarded: any longer":                          func(s story) { s.healthy(); s.stream(0, 0, 300); s.stream(1, 0, 600) },
		"no_querier: v4":                                     func(s story) { s.at(join(), 0); s.stream(0, 0, 600) },
		"no_querier: v6":                                     func(s story) { s.healthy(); s.at(frames.Report("fe80::2", packet.ToExclude, "ff15::1"), 0) },
		"querier_stopped: after one query":                   func(s story) { s.at(join(), 0); s.at(query(), 10); s.at(answer(), 12) },
		"membership_expired no_querier: at the default time": func(s story) { s.at(join(), 0); s.stream(0, 0, 260) },
		"membership_expired: a switch with a short timeout": func(s story) {
			s.healthy()
			s.stream(0, 0, 75)
			s.stream(0, 144, 600)
		},
		"membership_expired unanswered_queries: a deaf host": func(s story) { s.at(join(), 0); s.queries(query()); s.stream(0, 0, 260) },
		"unanswered_queries: an old host":                    func(s story) { s.at(oldReport(receiver), 0); s.queries(oldQuery()) },
		"no_rejoin: until the next query":                    func(s story) { s.healthy(); s.at(addressProbe(), 50) },
		"no_rejoin: by the rig's event":                      func(s story) { s.healthy(); s.say("eth0: link up; veth0 has a carrier", 550*sec) },
		"no_rejoin: in IPv4 alone":                           func(s story) { s.healthy(); s.stream(0, 0, 540); s.at(gratuitousARP(), 550) },

		"wrong_report_address: the group": func(s story) { s.at(frames.ReportTo(receiver, feed, packet.ToExclude, feed), 599) },
		"wrong_report_address: all nodes": func(s story) { s.at(frames.Old("fe80::2", "ff02::1", 131, "ff15::1"), 599) },
		"wrong_report_address: its MAC":   func(s story) { s.at(changed(join(), 5, 1), 599) },
		"bad_report: checksum":            func(s story) { s.at(changed(join(), 36, 0), 599) },
		"bad_report: TTL":                 func(s story) { s.at(changed(join(), 22, 64), 599) },
		"version_mismatch: no fallback":   func(s story) { s.at(join(), 0); s.queries(oldQuery()); s.answers(answer()) },
		"wrong_mac: of a stream":          func(s story) { s.at(changed(udp(nil), 5, 9), 0) },
		"not_forwarded: to eth0":          func(s story) { s.healthy(); s.stream(1, 0, 600) },
		"wrong_source: of a source join": func(s story) {
			s.at(frames.Report(receiver, packet.Allow, feed, "10.9.9.9"), 550)
			s.stream(0, 500, 600)
		},
		"capture_lost: in the kernel": func(s story) { s.Interfaces[0].Lost = 4 },
		"duplicates: of each":         func(s story) { s.at(rtp(1), 1, 1); s.at(rtp(2), 2, 2); s.at(rtp(3), 3, 3) },
		": whole fragments":           func(s story) { s.at(changed(udp(nil), 20, 0x20), 1); s.at(changed(udp(nil), 21, 1), 1) },
		"fragments: a middle one":     func(s story) { s.at(changed(udp(nil), 20, 0x20), 1); s.at(changed(udp(nil), 21, 2), 1) },
	}
}

func tell(tale func(story)) *frames.File {
	s := story{frames.Ethernet("eth0", "eth1")}
	s.Interfaces = append(s.Interfaces, pcap.Interface{Name: "rig", LinkType: pcap.LinkText})
	s.at(frames.UDP(sender, "10.0.0.9:53", nil), 0, 600)
	tale(s)
	return s.File
}

// TestFindings takes the causes that a story must give from its name.
func TestFindings(t *testing.T) {
	for name, tale := range stories() {
		var got []string
		findings := analyse(t, tell(tale), Options{}).Findings
		for _, f := range findings {
			got = append(got, f.Cause)
		}
		if want, _, _ := strings.Cut(name, ":"); strings.Join(got, " ") != want {
			t.Errorf("%s: got %+v", name, findings)
		}
	}
}

func TestTimeline(t *testing.T) {
	result := analyse(t, tell(func(s story) {
		s.at(frames.Report(receiver, packet.Allow, feed, "10.0.0.8"), 0)
		s.at(frames.Report(receiver, packet.Allow, feed, sender), 1, 2)
		s.at(frames.Report(receiver, packet.Block, feed, sender, "10.0.0.8"), 3, 4)
		s.at(join(), 5)
		s.at(query(), 10, 135)
	}), Options{})
	var got []string
	for _, e := range result.Timeline {
		got = append(got, fmt.Sprint(e.Time.Sub(result.Start), " ", e.Type, e.Sources))
	}
	want := "0s join[10.0.0.8], 1s sources[10.0.0.1 10.0.0.8], 2s report[10.0.0.1 10.0.0.8], 3s leave[], 5s join[], 10s query[], 2m15s query[], 4m25s expired[]"
	if strings.Join(got, ", ") != want {
		t.Errorf("got %q", got)
	}
	if m, q := result.Memberships[0], result.Queriers[0]; m.State != Expired || len(m.Spans) != 2 || m.Spans[1].To.Sub(m.Spans[1].From) != 260*sec || q.Interval != 125 {
		t.Errorf("got %+v, %+v", m, q)
	}
}

func TestEachRecordingOfARunIsJudgedAlone(t *testing.T) {
	in := pcap.Interface{Name: "dut0", LinkType: pcap.LinkEthernet, Start: frames.Epoch, End: frames.Epoch + second}
	b := pcap.AppendRecord(pcap.AppendInterface(pcap.AppendSection(nil), in), &pcap.Record{Time: frames.Epoch, Data: join()})
	b = pcap.AppendStatistics(b, 0, in, 1)
	for _, at := range []int64{500, 520} { // other firmware, which joins nothing
		b = pcap.AppendRecord(b, &pcap.Record{Time: frames.Epoch + at*second, Data: addressProbe()})
	}
	result, err := Analyse(t.Context(), []string{frames.Save(t, b)}, Options{})
	if err != nil || len(result.Findings) > 0 {
		t.Errorf("got %+v, %v", result, err)
	}
}
