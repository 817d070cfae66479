"""Groups a source's sessions by what users came for.

A slow worker follows the source's revision (`worker`). It embeds each session's opening user turns
(`openings`), and gives the session the narrow topic with the nearest centre (`assignment`). When enough has
changed, it finds the topics again from a sample (`grouping`, `clustering`, `naming`), and then goes through
all stored vectors to assign them again. `jobs` says how far that has got. If the source has a naming
provider, another task then asks it for better names (`provider_names`).
"""
