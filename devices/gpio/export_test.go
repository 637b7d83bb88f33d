package gpio

import "os"

// PollNoChip leaves all edges to the kernel.
func PollNoChip() { polledChip = "" }

// Claim is the descriptor that holds the line.
func (l *Line) Claim() *os.File { return l.pin.claim }
