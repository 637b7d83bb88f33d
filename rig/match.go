package rig

// Match reports whether a --case glob matches a name. * is any text, slashes
// too, and ? is any one character. All else is itself, as case names are full
// of brackets.
func Match(glob, name string) bool {
	g, n := []rune(glob), []rune(name)
	i, j, star, resume := 0, 0, -1, 0
	for j < len(n) {
		switch {
		case i < len(g) && g[i] == '*':
			star, resume = i, j
			i++
		case i < len(g) && (g[i] == '?' || g[i] == n[j]):
			i, j = i+1, j+1
		case star >= 0:
			resume++
			i, j = star+1, resume
		default:
			return false
		}
	}
	for i < len(g) && g[i] == '*' {
		i++
	}
	return i == len(g)
}
