// Package lab holds what the server, the agents and the clients of a lab share:
// its roles, its state, its requests and the files that travel between them.
//
// The server alone writes to JetStream, and decides which job gets which boards.
// An agent carries jobs out, and is the only one to touch its bench.
package lab

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"hilrig/rig"
	"hilrig/rig/lab/wire"
)

// The roles. Each of viewer, user and admin may do all that the one before may.
const (
	Viewer     wire.Role = "viewer"
	User       wire.Role = "user"
	Admin      wire.Role = "admin"
	AgentRole  wire.Role = "agent"
	ServerRole wire.Role = "server"
)

// Server is the party that a lab's server is.
var Server = wire.Party{Role: ServerRole, Name: "lab"}

// Limits and defaults.
const (
	// DefaultGrace is how long an agent or a client may be silent before it counts as dead.
	DefaultGrace = 30 * time.Second
	// Patience is how long a command waits for a server that has gone away.
	Patience = 2 * time.Minute
	// DefaultLease and MaxLease bound how long a person holds boards.
	DefaultLease = time.Hour
	MaxLease     = 7 * 24 * time.Hour
	// MaxWait bounds a job's time in the queue.
	MaxWait = 7 * 24 * time.Hour
	// MaxArchive and MaxFiles limit a job's evidence or a run folder, packed and unpacked.
	MaxArchive = 8 << 30
	MaxFiles   = 500_000
	// MaxJobs limits the jobs of one person's open runs, and their leases.
	MaxJobs = 100_000
	// MaxBoards limits the boards, NICs and radios of one agent.
	MaxBoards = 1000
	// MaxText limits a reason, or any other line that the lab keeps.
	MaxText = 2000
)

// Allow refuses a party that lacks a role.
func Allow(who wire.Party, least wire.Role, what string) error {
	ranks := []wire.Role{Viewer, User, Admin}
	if need := slices.Index(ranks, least); who.Role == least || need >= 0 && (who == Server || slices.Index(ranks, who.Role) >= need) {
		return nil
	}
	return rig.Faultf(rig.MissingPrerequisite, "%s has the role %s, and may not %s; that needs the role %s", who.Name, who.Role, what, least)
}

// CheckParty refuses a name or a role that cannot be invited.
func CheckParty(p wire.Party) error {
	if !slices.Contains([]wire.Role{Viewer, User, Admin, AgentRole}, p.Role) {
		return fmt.Errorf("unknown role %q; use viewer, user, agent or admin", p.Role)
	}
	return CheckWord("name", p.Name)
}

// CheckWord refuses a name or an id that could not be part of a subject or a path.
func CheckWord(what, word string) error {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
	if word == "" || len(word) > 64 || word[0] == '-' || strings.Trim(word, allowed) != "" {
		return fmt.Errorf("%.80q cannot be a %s in a lab; use up to 64 letters, digits, dashes and underscores", word, what)
	}
	return nil
}

// Clip cuts a text to MaxText.
func Clip(text string) string {
	if len(text) <= MaxText {
		return text
	}
	return strings.ToValidUTF8(text[:MaxText], "") + "…"
}

// Signal wakes the reader of a channel that has room for one, unless it is due to wake already.
func Signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
