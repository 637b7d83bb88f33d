package trace

import (
	"errors"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Options chooses what to analyse. The zero value takes all multicast.
type Options struct {
	// Since and Until are both included.
	Since, Until Bound
	// Groups, if any, are the only ones whose streams and memberships are tracked.
	Groups []netip.Addr
	// Unicast also makes streams of unicast and broadcast UDP.
	Unicast bool
	// Sequence is where payloads of a private format hold their number.
	Sequence Field
}

// Bound is one end of a time range. The zero Bound is open.
type Bound struct {
	set, relative bool
	nanoseconds   int64
}

// At returns the bound at a time.
func At(t time.Time) Bound { return Bound{set: true, nanoseconds: t.UnixNano()} }

// ParseBound reads a time after the first packet ("90s", "1.5"), Unix seconds,
// or a date and time, which is in UTC unless it names a zone.
func ParseBound(text string) (Bound, error) {
	text = strings.TrimSpace(text)
	if regexp.MustCompile(`^\+?[0-9.]+$`).MatchString(text) {
		text += "s"
	}
	if d, err := time.ParseDuration(text); err == nil && d >= 0 {
		return Bound{set: true, relative: d < 1e9*time.Second, nanoseconds: int64(d)}, nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		t, err := time.Parse(layout, strings.Replace(strings.ToUpper(text), " ", "T", 1))
		if err == nil && t.Year() >= 1970 && t.Year() < 2262 {
			return At(t), nil
		}
	}
	return Bound{}, errors.New("give a time after the first packet, such as 90s, or one such as 2024-05-01T12:00:00Z")
}

func (b Bound) resolve(first, open int64) int64 {
	switch {
	case !b.set:
		return open
	case b.relative:
		return first + b.nanoseconds
	}
	return b.nanoseconds
}

// Field is an unsigned number in a UDP payload.
type Field struct {
	Offset, Bytes int
	LittleEndian  bool
}

// ParseField reads "OFFSET:BYTES", with ":le" after it for little-endian.
func ParseField(text string) (Field, error) {
	parts := regexp.MustCompile(`^(\d{1,5}):([1-8])(?::(le|be))?$`).FindStringSubmatch(strings.ToLower(text))
	if parts == nil {
		return Field{}, errors.New("give OFFSET:BYTES with 1 to 8 bytes, such as 0:4, or 0:4:le for little-endian")
	}
	offset, err := strconv.Atoi(parts[1])
	return Field{offset, int(parts[2][0] - '0'), parts[3] == "le"}, err
}
