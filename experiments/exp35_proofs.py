"""EXP-35: four properties of the model hold for all integers. Each control is a broken rule."""

from duebook_fuzz.commands.prove import command

if __name__ == "__main__":
    command()
