"""What runs inside a user's script.

That may have another Python, from 3.8 on, and no groksweep. So these modules import only each
other and the standard library, and take a library only once the script has imported it.
"""
