package qualify

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"hilrig/rig"
	"hilrig/rig/bench"
	"hilrig/rig/plan"
)

// hardwareGroup is the named group by which a profile's pattern reads a unit's own id.
const hardwareGroup = "hardware_id"

// maxLabel is the length in characters of the longest serial number, operator or batch name.
const maxLabel = 64

// Label cleans what a person or a scanner typed.
func Label(text string) (string, error) {
	text = strings.TrimSpace(strings.TrimPrefix(text, "\ufeff"))
	switch {
	case text == "":
		return "", errors.New("it is empty")
	case utf8.RuneCountInString(text) > maxLabel:
		return "", fmt.Errorf("it is over %d characters long", maxLabel)
	case !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }):
		return "", fmt.Errorf("%q holds a character that does not print", text)
	}
	return text, nil
}

// key is the form in which labels are compared, since Caps Lock changes what a scanner types.
func key(label string) string { return strings.ToUpper(label) }

// Hardware is what tells a unit from its twins, whatever its label says.
type Hardware struct {
	ID string `json:"id"`
	// Source says how it was read.
	Source string `json:"source"`
}

func (h Hardware) String() string {
	if h.ID == "" {
		return ""
	}
	return h.ID + " (" + h.Source + ")"
}

const (
	fromConsole  = "printed by the unit"
	fromUSB      = "USB serial number"
	fromEmulator = "emulator's MAC address"
	askForID     = "; --set id_command=COMMAND asks the firmware"
)

// readsID reports whether a step of the profile reads the id.
func (s *setup) readsID() bool {
	return slices.ContainsFunc(flatten(plan.Step{Steps: s.main.Script.Cases}), func(step plan.Step) bool {
		return slices.Contains(step.Groups, hardwareGroup)
	})
}

// hidesID says why the bench cannot tell units apart, or returns nil if it may.
// A console that is named by its serial number is the same for every unit.
func (s *setup) hidesID() *rig.Fault {
	console, isSerial := s.board.Console.Keys.(*bench.SerialConsole)
	if s.board.Emulator != nil || isSerial && console.Port != "" && console.Selector.Serial == "" {
		return nil
	}
	return rig.Faultf(rig.Declared, "%s cannot tell units apart, as its console is not named by usb_port alone%s", s.board.Name, askForID)
}

// hardware returns the id of the unit in the fixture.
func (s *setup) hardware(scene plan.Scene) (Hardware, error) {
	found := Hardware{scene.Values[hardwareGroup], fromConsole}
	switch seen, hidden := scene.Boards[""].Identity, s.hidesID(); {
	case found.ID != "":
	case s.readsID():
		return Hardware{}, errors.New("no step has read the unit's " + hardwareGroup)
	case hidden != nil:
		return Hardware{}, hidden
	case s.board.Emulator != nil:
		return Hardware{seen, fromEmulator}, nil
	case seen == s.board.Describe().Identity:
		return Hardware{}, errors.New("the unit has no USB serial number" + askForID)
	default:
		found = Hardware{seen, fromUSB}
	}
	if stock(found.ID) {
		return Hardware{}, fmt.Errorf("its id, %s, is a stock one that many units share", found)
	}
	return found, nil
}

// stock reports whether an id was never programmed, as a USB adapter's 0001.
func stock(id string) bool {
	id = key(id)
	return len(id) < 6 || strings.Trim(id, id[:1]) == "" || strings.HasPrefix("0123456789ABCDEF", id) || strings.TrimLeft(id, "0") == "1"
}

// conflict says why a serial number and some hardware do not go together,
// given the records so far, the oldest first. It returns "" if they do.
func conflict(records []*Record, serial string, h Hardware) string {
	labelOf := map[Hardware]*Record{}
	var last *Record // that had this serial number, and an id of this kind
	folded := func(h Hardware) Hardware { return Hardware{key(h.ID), h.Source} }
	for _, r := range records {
		if r.Hardware.Source == h.Source && r.Outcome != Refused {
			if labelOf[folded(r.Hardware)] = r; key(r.Serial) == key(serial) {
				last = r
			}
		}
	}
	const relabel = "if that was a mistake, test it with --relabel"
	if r := labelOf[folded(h)]; r != nil && key(r.Serial) != key(serial) {
		hint := map[string]string{fromUSB: ". If every unit shows this id, it is the fixture's own adapter: name the console by usb_serial"}[h.Source]
		return fmt.Sprintf("this hardware, %s, was tested as %s on %s. Swap the unit or check its label; %s%s", h, r.Serial, r.When(), relabel, hint)
	}
	if last != nil && folded(last.Hardware) != folded(h) && key(labelOf[folded(last.Hardware)].Serial) == key(serial) {
		return fmt.Sprintf("%s was tested on %s with other hardware, %s, and this is %s. Check its label; %s", serial, last.When(), last.Hardware.ID, h.ID, relabel)
	}
	return ""
}
