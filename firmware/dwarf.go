package firmware

import (
	"debug/dwarf"
	"slices"
)

// dwarfSearch looks up one address. The linker leaves the DWARF of discarded
// functions in place at address 0, where it overlaps real code on chips whose
// flash starts there. So a range from 0 counts only if a function is at 0.
type dwarfSearch struct {
	data       *dwarf.Data
	address    uint64
	codeAtZero bool
}

func (d dwarfSearch) covers(low, high uint64) bool {
	return (low > 1 || d.codeAtZero) && low <= d.address && d.address < high
}

func (d dwarfSearch) within(entry *dwarf.Entry) bool {
	ranges, _ := d.data.Ranges(entry)
	return slices.ContainsFunc(ranges, func(r [2]uint64) bool { return d.covers(r[0], r[1]) })
}

// frames returns the frames at the address, innermost first. In assembly the
// one frame may have a line but no name.
func (d dwarfSearch) frames() []Frame {
	for reader := d.data.Reader(); ; reader.SkipChildren() {
		unit, err := reader.Next()
		if err != nil || unit == nil {
			return nil
		}
		if unit.Tag != dwarf.TagCompileUnit || !d.within(unit) {
			continue
		}
		place, files := d.line(unit)
		if place.Line == 0 {
			continue
		}
		var frames []Frame
		for _, scope := range slices.Backward(d.scopes(unit)) {
			place.Function = d.name(scope)
			frames = append(frames, place)
			file, _ := scope.Val(dwarf.AttrCallFile).(int64)
			line, _ := scope.Val(dwarf.AttrCallLine).(int64)
			place = Frame{}
			if 0 <= file && file < int64(len(files)) && files[file] != nil {
				place = Frame{File: files[file].Name, Line: int(line)}
			}
		}
		if frames == nil {
			return []Frame{place}
		}
		return frames
	}
}

// line finds the address in a unit's line table, and returns the table's files.
func (d dwarfSearch) line(unit *dwarf.Entry) (Frame, []*dwarf.LineFile) {
	table, err := d.data.LineReader(unit)
	if err != nil || table == nil {
		return Frame{}, nil
	}
	var start uint64 // of the sequence
	var row dwarf.LineEntry
	for last := (dwarf.LineEntry{EndSequence: true}); table.Next(&row) == nil; last = row {
		if last.EndSequence {
			start = row.Address
		} else if last.Address <= d.address && d.covers(start, row.Address) && last.File != nil {
			found := Frame{File: last.File.Name, Line: last.Line}
			return found, table.Files()
		}
	}
	return Frame{}, nil
}

// scopes lists the function that holds the address, then those inlined in it.
func (d dwarfSearch) scopes(unit *dwarf.Entry) []*dwarf.Entry {
	var scopes []*dwarf.Entry
	reader := d.data.Reader()
	reader.Seek(unit.Offset)
	for depth := 0; ; {
		entry, err := reader.Next()
		if err != nil || entry == nil {
			return scopes
		}
		isFunction := entry.Tag == dwarf.TagSubprogram || entry.Tag == dwarf.TagInlinedSubroutine
		switch {
		case entry.Tag == 0:
			depth--
		case isFunction && (!d.within(entry) || entry.Tag == dwarf.TagSubprogram && len(scopes) > 0):
			reader.SkipChildren()
		default:
			if isFunction {
				scopes = append(scopes, entry)
			}
			if entry.Children {
				depth++
			}
		}
		if depth <= 0 {
			return scopes
		}
	}
}

// name follows an inlined or out-of-line instance to its declaration.
func (d dwarfSearch) name(entry *dwarf.Entry) string {
	const maxLinks = 8
	for range maxLinks {
		if name, ok := entry.Val(dwarf.AttrName).(string); ok {
			return name
		}
		link, ok := entry.Val(dwarf.AttrAbstractOrigin).(dwarf.Offset)
		if !ok {
			if link, ok = entry.Val(dwarf.AttrSpecification).(dwarf.Offset); !ok {
				break
			}
		}
		reader := d.data.Reader()
		reader.Seek(link)
		if entry, _ = reader.Next(); entry == nil {
			break
		}
	}
	return ""
}
