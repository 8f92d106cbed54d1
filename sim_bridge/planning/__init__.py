"""Plans and their conflicts, shared by the shield and by the drivers that plan ahead."""
