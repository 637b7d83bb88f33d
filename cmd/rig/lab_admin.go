package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"hilrig/profiles/yamlfile"
	"hilrig/rig/evidence"
	"hilrig/rig/lab"
	"hilrig/rig/lab/client"
	"hilrig/rig/lab/wire"
)

// labVar names the lab file for the commands that work only in a lab.
const labVar = "RIG_LAB"

// runInLab makes c a command that works only in a lab.
func runInLab(c *cobra.Command, run func(ctx context.Context, in *client.Client, args []string) error) *cobra.Command {
	file := c.Flags().String("lab", "", "the lab `file` (default $"+labVar+", or local: the server that this user runs here)")
	c.RunE = func(c *cobra.Command, args []string) error {
		return withLab(cmp.Or(*file, os.Getenv(labVar), lab.Local), func(in *client.Client) error { return run(c.Context(), in, args) })
	}
	return c
}

var errEmptyLab = errors.New("--lab is empty; name a lab file")

func withLab(file string, use func(*client.Client) error) error {
	if file == "" {
		return errEmptyLab
	}
	in, err := client.Dial(file)
	if err != nil {
		return err
	}
	defer in.Close()
	return use(in)
}

func inviteCommand() *cobra.Command {
	c := &cobra.Command{
		Use:     "invite [NAME]",
		Short:   "Write the file that lets someone into a lab, revoke one, or list them",
		Long:    "Write NAME.lab, which is all that a newcomer needs. With no NAME, list the members.",
		Example: "  rig invite laptop --role user\n  rig invite bench2 --role agent\n  rig invite laptop --revoke",
		Args:    exactly("[NAME]"),
	}
	role := c.Flags().String("role", "", "the `role`: viewer, user, agent or admin")
	out := c.Flags().StringP("out", "o", "", "write this new `file` (default NAME.lab)")
	revoke := c.Flags().Bool("revoke", false, "cut NAME off, and stop its runs and leases")
	asJSON := jsonFlag(c)
	c.MarkFlagsMutuallyExclusive("revoke", "role")
	return runInLab(c, func(ctx context.Context, in *client.Client, args []string) error {
		switch {
		case len(args) == 0 && (*revoke || *role != ""):
			return errors.New("NAME is missing; usage: " + c.UseLine())
		case len(args) == 0:
			return listMembers(ctx, in, *asJSON)
		case *revoke:
			_, err := lab.Revoke.Ask(ctx, in.Server, args[0])
			return tell(err, *asJSON, "revoked", args[0])
		case *role == "":
			return errors.New("--role is missing; use viewer, user, agent or admin")
		}
		who := wire.Party{Role: wire.Role(*role), Name: args[0]}
		path := cmp.Or(*out, who.Name+".lab")
		err := tell(invite(ctx, in, who, path), *asJSON, "wrote", path)
		if err == nil && !*asJSON {
			sayHowToJoin(who, path)
		}
		return err
	})
}

func sayHowToJoin(who wire.Party, path string) {
	command := "status"
	if who.Role == lab.AgentRole {
		command = "agent"
	}
	fmt.Fprintf(os.Stderr, "It holds a secret, so give it only to %s, to use as: rig %s --lab %s\n", who.Name, command, oneLine(filepath.Base(path)))
}

// tell prints what a command did, unless it failed.
func tell(err error, asJSON bool, did, to string) error {
	if err != nil {
		return err
	} else if asJSON {
		return printJSON(os.Stdout, map[string]string{strings.ReplaceAll(did, " ", "_"): to})
	}
	_, err = fmt.Println(did, oneLine(to))
	return err
}

func invite(ctx context.Context, in *client.Client, who wire.Party, path string) (err error) {
	if err := lab.CheckParty(who); err != nil {
		return err
	}
	// The file is claimed first: its secret can be had only once.
	claim, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, os.ErrExist) {
		return fmt.Errorf("%s exists already; remove it, or give --out another name", path)
	} else if err != nil {
		return err
	}
	claim.Close()
	pass, err := lab.Invite.Ask(ctx, in.Server, lab.Invitation{Party: who, Secret: rand.Text()})
	if err != nil {
		os.Remove(path)
		return err
	}
	if pass.Certificate == "" {
		fmt.Fprintf(os.Stderr, "This lab is on an existing cluster. Add to %s the keys of an account there that may\npublish only to %s and subscribe only to %s\n",
			path, who.Publishes(), who.Subscribes())
	} else if strings.Contains(pass.URL, "//127.") {
		fmt.Fprintf(os.Stderr, "The server listens on loopback, so this file works only on its machine. For another, restart it as\n"+
			"rig serve --listen 0.0.0.0:4290 --advertise HOST, and put that HOST in the url of %s.\n", oneLine(path))
	}
	return pass.Write(path)
}

func listMembers(ctx context.Context, in *client.Client, asJSON bool) error {
	members, err := lab.ListMembers.Ask(ctx, in.Server, lab.None{})
	if err != nil {
		return err
	} else if asJSON {
		return printJSON(os.Stdout, members)
	}
	rows := table{{"NAME", "ROLE", "INVITED", "BY"}}
	for _, m := range members {
		rows = append(rows, []string{m.Name, string(m.Role), m.Invited.Local().Format(time.DateOnly), m.By})
	}
	rows.print(os.Stdout, paletteFor(os.Stdout), "")
	return nil
}

func cancelCommand() *cobra.Command {
	c := &cobra.Command{
		Use:   "cancel ID",
		Short: "Stop a run, a job or a lease in a lab",
		Long:  "Stop a run, a job or a lease, by the id that rig status shows. Only an admin may stop another's.",
		Args:  exactly("ID"),
	}
	why, asJSON := c.Flags().String("reason", "", "the `text` that its owner is told"), jsonFlag(c)
	return runInLab(c, func(ctx context.Context, in *client.Client, args []string) error {
		_, err := lab.Cancel.Ask(ctx, in.Server, lab.Stopping{ID: args[0], Why: *why})
		return tell(err, *asJSON, "cancelled", args[0])
	})
}

func evictCommand() *cobra.Command {
	c := &cobra.Command{
		Use:     "evict BOARD --reason TEXT",
		Short:   "Take a lab's board from its holder",
		Long:    "Take a board from the lease or job that has it. The holder is cut off and told why, and the board is\nmade safe. The next in line then gets it, unless it is in maintenance.",
		Example: "  rig evict bench2/dk1 --reason 'the release needs it'",
		Args:    exactly("BOARD"),
	}
	why, asJSON := c.Flags().String("reason", "", "the `text` that the holder is told"), jsonFlag(c)
	return runInLab(c, func(ctx context.Context, in *client.Client, args []string) error {
		if err := lab.Allow(in.Server.From.Party, lab.Admin, "evict a holder"); err != nil {
			return err
		} else if *why == "" {
			return errors.New("--reason is missing; the holder is told why")
		}
		b, err := findBoard(ctx, in, args[0])
		if err != nil {
			return err
		} else if b.Holder == nil {
			return fmt.Errorf("no job or lease has %s; it is %s", b.Name, cmp.Or(b.Why, string(b.Condition)))
		}
		_, err = lab.Cancel.Ask(ctx, in.Server, lab.Stopping{ID: b.Holder.ID, Why: *why})
		return tell(err, *asJSON, "evicted", b.Holder.Owner+" from "+b.Name)
	})
}

func findBoard(ctx context.Context, in *client.Client, name string) (lab.BoardState, error) {
	state, err := in.State(ctx)
	if err != nil {
		return lab.BoardState{}, err
	}
	var names, matches []string
	for _, b := range state.Boards {
		_, own, _ := strings.Cut(b.Name, "/")
		if names = append(names, own, b.Name); name == own || name == b.Name {
			matches = append(matches, b.Name)
		}
	}
	if len(matches) == 0 {
		return lab.BoardState{}, errors.New(yamlfile.Unknown("board", name, names))
	} else if len(matches) > 1 {
		return lab.BoardState{}, fmt.Errorf("several agents have a %s; say which: %s", name, strings.Join(matches, ", "))
	}
	return state.Boards[slices.IndexFunc(state.Boards, func(b lab.BoardState) bool { return b.Name == matches[0] })], nil
}

func maintenanceCommand() *cobra.Command {
	c := &cobra.Command{
		Use:     "maintenance BOARD on|off",
		Short:   "Take a lab's board out of service, or put it back",
		Long:    "Take a board out of service, or put it back. Its holder keeps it, and an admin can still lease it.",
		Example: "  rig maintenance bench2/dk1 on --reason 'new cable'\n  rig maintenance bench2/dk1 off",
		Args:    exactly("BOARD", "STATE"),
	}
	why, asJSON := c.Flags().String("reason", "no reason given", "the `text` that those who wait are told"), jsonFlag(c)
	return runInLab(c, func(ctx context.Context, in *client.Client, args []string) error {
		flag := lab.Flag{Board: args[0]}
		if args[1] == "on" {
			flag.Why = cmp.Or(*why, "no reason given")
		} else if args[1] != "off" {
			return fmt.Errorf("unknown state %q; use on or off", args[1])
		}
		name, err := lab.Maintain.Ask(ctx, in.Server, flag)
		return tell(err, *asJSON, "maintenance "+args[1], name)
	})
}

func auditCommand() *cobra.Command {
	c := &cobra.Command{Use: "audit", Short: "Show who did what in a lab", Args: exactly()}
	span := evidence.Age(24 * time.Hour)
	c.Flags().Var(&span, "since", "look this `age` back, such as 7d or 2h")
	asJSON := c.Flags().Bool("json", false, "print a line of JSON for each action")
	return runInLab(c, func(ctx context.Context, in *client.Client, _ []string) error {
		log, err := lab.ReadLog.Stream(ctx, in.Server, time.Duration(span))
		if err != nil {
			return err
		}
		defer log.Close()
		if *asJSON {
			_, err := io.Copy(os.Stdout, log)
			return err
		}
		for lines := json.NewDecoder(log); ; {
			var d lab.Deed
			if err := lines.Decode(&d); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			fmt.Println(d.Time.Local().Format(time.DateTime), oneLine(strings.TrimSuffix(fmt.Sprintf("%s %s %s: %s", d.Who.Name, d.What, d.On, d.Detail), ": ")))
		}
	})
}
