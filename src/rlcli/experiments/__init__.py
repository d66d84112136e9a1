"""Many runs: from one file to their folders, and from their folders to statistics and pictures."""
